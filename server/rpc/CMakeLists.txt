quantd_library(quantd_server
  SOURCES messages.cc run_reactor.cc server.cc service.cc
  LINKS quantd_engine quantd_devices quantd_self_test quantd_proto gRPC::grpc++_reflection absl::time)

quantd_program(quantd
  SOURCES main.cc
  LINKS quantd_server CLI11::CLI11)
target_compile_definitions(quantd PRIVATE QUANTD_VERSION="${PROJECT_VERSION}")
# Parsing flags takes no time, but optimizing the parser does.
set_source_files_properties(main.cc PROPERTIES COMPILE_OPTIONS -O0)
