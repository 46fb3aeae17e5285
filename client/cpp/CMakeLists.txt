quantd_library(quantd_client
  SOURCES channels.cc client.cc receiver.cc region_pool.cc rings.cc run_stream.cc
  LINKS quantd_executor quantd_transport)
