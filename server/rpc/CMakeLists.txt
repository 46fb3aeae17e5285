quantd_library(quantd_server
  SOURCES call_reactor.cc gate.cc health.cc listener.cc listening_socket.cc messages.cc metrics.cc
          outbox.cc reflection.cc region_socket.cc regions.cc request_log.cc router.cc
          run_reactor.cc security.cc server.cc service.cc unary_reactor.cc
          oip/datatypes.cc oip/infer_messages.cc oip/infer_reactor.cc oip/input_source.cc
          oip/models.cc oip/service.cc
  LINKS quantd_engine quantd_devices quantd_self_test quantd_proto absl::time
        PkgConfig::prometheus quantd_standard_proto)
set_source_files_properties(oip/service.cc PROPERTIES
  COMPILE_DEFINITIONS QUANTD_VERSION="${PROJECT_VERSION}")

quantd_program(quantd
  SOURCES flags.cc main.cc
  LINKS quantd_server CLI11::CLI11)
target_compile_definitions(quantd PRIVATE QUANTD_VERSION="${PROJECT_VERSION}")
# Parsing flags takes no time, but optimizing the parser does. With -O0, its copies of std::string's
# methods would serve the whole process, gRPC included.
set_source_files_properties(flags.cc PROPERTIES COMPILE_OPTIONS -O1)
