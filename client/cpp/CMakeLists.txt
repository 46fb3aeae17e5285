quantd_library(quantd_client
  SOURCES client.cc feeder.cc run_stream.cc
  LINKS quantd_proto absl::time)
