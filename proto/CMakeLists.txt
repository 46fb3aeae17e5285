set(schema quantd/v1/quantd)
set(generated ${CMAKE_CURRENT_BINARY_DIR}/${schema})
add_custom_command(
  OUTPUT ${generated}.pb.cc ${generated}.pb.h ${generated}.grpc.pb.cc ${generated}.grpc.pb.h
  COMMAND protobuf::protoc --proto_path=${CMAKE_CURRENT_SOURCE_DIR}
          --cpp_out=. --grpc_out=. --plugin=protoc-gen-grpc=$<TARGET_FILE:gRPC::grpc_cpp_plugin>
          ${schema}.proto
  DEPENDS ${schema}.proto)

quantd_library(quantd_proto
  SOURCES ${generated}.pb.cc ${generated}.grpc.pb.cc
  LINKS gRPC::grpc++ protobuf::libprotobuf)
target_include_directories(quantd_proto SYSTEM PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_BINARY_DIR}>)

# Other people's protocols. They are apart from the client's library, whose users may link messages
# of the same names.
set(sources "")
foreach(schema inference/open_inference standard/health standard/reflection)
  set(generated ${CMAKE_CURRENT_BINARY_DIR}/${schema})
  add_custom_command(
    OUTPUT ${generated}.pb.cc ${generated}.pb.h
    COMMAND protobuf::protoc --proto_path=${CMAKE_CURRENT_SOURCE_DIR} --cpp_out=. ${schema}.proto
    DEPENDS ${schema}.proto)
  list(APPEND sources ${generated}.pb.cc)
endforeach()
quantd_library(quantd_standard_proto SOURCES ${sources} LINKS quantd_proto)
