quantd_test(quantctl_test SOURCES checkpoint_test.cc quantctl_test.cc
  LINKS quantd_sample_files quantd_cli quantd_server quantd_test_support)
