quantd_library(quantd_sample_files SOURCES sample_files.cc LINKS quantd_io)
quantd_test(files_test SOURCES files_test.cc LINKS quantd_sample_files)
