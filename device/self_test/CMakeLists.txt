quantd_library(quantd_self_test
  SOURCES judge.cc run_launch.cc sample_inputs.cc samples.cc self_test.cc
  LINKS quantd_cpu)
