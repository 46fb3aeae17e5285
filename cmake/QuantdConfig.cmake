# Read by find_package(Quantd). Link Quantd::client.

include(CMakeFindDependencyMacro)
find_dependency(absl CONFIG)
find_dependency(spdlog CONFIG)
find_dependency(Protobuf MODULE)
find_dependency(gRPC CONFIG)
find_dependency(OpenSSL)

include(${CMAKE_CURRENT_LIST_DIR}/QuantdTargets.cmake)
