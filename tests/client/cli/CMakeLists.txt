quantd_library(quantd_sample_files SOURCES sample_files.cc LINKS quantd_files)
quantd_test(files_test SOURCES files_test.cc LINKS quantd_sample_files)
quantd_test(quantctl_test SOURCES checkpoint_test.cc quantctl_test.cc
  LINKS quantd_sample_files quantd_cli quantd_test_support)
