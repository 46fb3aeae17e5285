quantd_test(base_test SOURCES process_limits_test.cc text_test.cc LINKS quantd_base)
