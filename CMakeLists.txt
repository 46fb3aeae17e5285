cmake_minimum_required(VERSION 4.4)
project(Quantd VERSION 0.1.0 DESCRIPTION "Quantizes tensors and models" LANGUAGES CXX)

option(QUANTD_RPC "Build the layers above the runtime, which need gRPC and other libraries" ON)
option(QUANTD_PYTHON "Build the extension of quantd-engine, which needs nanobind" OFF)
option(QUANTD_TESTS "Build the tests and the benchmarks" ON)

include(cmake/Targets.cmake)
include(cmake/CxxRuntime.cmake)
include(cmake/CudaToolchain.cmake)

# gRPC sets this too, and would then change every compile command when CMake next runs.
set(THREADS_PREFER_PTHREAD_FLAG ON)
find_package(Threads REQUIRED)
find_package(absl CONFIG REQUIRED)
find_package(hwy CONFIG REQUIRED)
find_package(spdlog CONFIG REQUIRED)

# From the bottom layer up. Each links only those before it.
add_subdirectory(base)
add_subdirectory(tensor)
add_subdirectory(device)
add_subdirectory(ops)
add_subdirectory(runtime)

if(QUANTD_RPC)
  find_package(Protobuf CONFIG QUIET)
  if(Protobuf_FOUND)
    set(protobuf_mode CONFIG)
  else()
    # Debian has no config file for it.
    set(protobuf_mode MODULE)
    find_package(Protobuf MODULE REQUIRED)
  endif()
  find_package(gRPC CONFIG REQUIRED)
  find_package(CLI11 CONFIG REQUIRED)
  find_package(nlohmann_json CONFIG REQUIRED)
  find_package(OpenSSL REQUIRED)
  # Its config file would also want the headers of libcurl, for a part that is not used.
  find_package(PkgConfig REQUIRED)
  pkg_check_modules(prometheus REQUIRED IMPORTED_TARGET prometheus-cpp-pull)
  pkg_check_modules(regex REQUIRED IMPORTED_TARGET re2)

  add_subdirectory(io)
  add_subdirectory(checkpoint)
  add_subdirectory(proto)
  add_subdirectory(transport)
  add_subdirectory(client/cpp)
  add_subdirectory(server)
  add_subdirectory(client/cli)
  if(QUANTD_PYTHON)
    add_subdirectory(bindings)
  endif()

  include(cmake/Install.cmake)
  include(cmake/Package.cmake)
endif()

if(QUANTD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
