quantd_test(text_test SOURCES text_test.cc LINKS quantd_base)
