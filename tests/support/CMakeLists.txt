quantd_library(quantd_test_support
  SOURCES run_op.cc scripted_device.cc
  LINKS quantd_engine quantd_cpu)
