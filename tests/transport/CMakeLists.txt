quantd_test(frame_test SOURCES frame_test.cc LINKS quantd_transport)
