quantd_library(quantd_server
  SOURCES server.cc
          calls/call_reactor.cc calls/gate.cc calls/router.cc calls/unary_reactor.cc
          native/outbox.cc native/run_reactor.cc native/service.cc
          network/listener.cc network/listening_socket.cc
          oip/datatypes.cc oip/infer_messages.cc oip/infer_reactor.cc oip/input_source.cc
          oip/models.cc oip/service.cc
          security/security.cc
          shared_memory/region_socket.cc shared_memory/regions.cc
          standard/health.cc standard/reflection.cc
          telemetry/library_logs.cc telemetry/metrics.cc telemetry/request_log.cc
  LINKS quantd_runtime quantd_descriptions quantd_standard_proto PkgConfig::prometheus)
set_source_files_properties(oip/service.cc PROPERTIES
  COMPILE_DEFINITIONS QUANTD_VERSION="${PROJECT_VERSION}")
set_source_files_properties(server.cc security/security.cc telemetry/library_logs.cc PROPERTIES
  COMPILE_DEFINITIONS QUANTD_GRPC_MINOR_VERSION=${gRPC_VERSION_MINOR})
if(gRPC_VERSION VERSION_GREATER_EQUAL 1.65)
  target_link_libraries(quantd_server PRIVATE absl::log_initialize absl::log_sink_registry)
endif()

quantd_program(quantd
  SOURCES flags.cc main.cc
  LINKS quantd_server CLI11::CLI11)
target_compile_definitions(quantd PRIVATE QUANTD_VERSION="${PROJECT_VERSION}")
# Parsing flags takes no time, but optimizing the parser does. With -O0, its copies of std::string's
# methods would serve the whole process, gRPC included.
set_source_files_properties(flags.cc PROPERTIES COMPILE_OPTIONS -O1)
