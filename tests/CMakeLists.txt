find_package(GTest CONFIG REQUIRED)

# A test may include any layer.
include_directories(${PROJECT_SOURCE_DIR})

# Tests spend their time compiling, not running.
set(CMAKE_CXX_FLAGS_RELEASE "-O0 -DNDEBUG")

# The seconds after which a test counts as hung. A sanitizer slows the kernels tenfold and more.
if(QUANTD_SANITIZE)
  set(test_timeout 3600)
else()
  set(test_timeout 900)
endif()

# quantd_test_program(name SOURCES file... LINKS target...)
function(quantd_test_program name)
  quantd_program(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE GTest::gmock_main)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
endfunction()

# The same, for a program that is run as it is.
function(quantd_test name)
  quantd_test_program(${name} ${ARGN})
  add_test(NAME ${name} COMMAND ${name})
  set_tests_properties(${name} PROPERTIES TIMEOUT ${test_timeout})
endfunction()

add_subdirectory(support)
add_subdirectory(reference)
add_subdirectory(conformance)
add_subdirectory(base)
add_subdirectory(tensor)
add_subdirectory(device)
add_subdirectory(ops)
add_subdirectory(runtime)
add_subdirectory(bench)
if(QUANTD_RPC)
  add_subdirectory(io)
  add_subdirectory(checkpoint)
  add_subdirectory(transport)
  add_subdirectory(server)
  add_subdirectory(client/cli)
  add_subdirectory(soak)
  add_subdirectory(deploy)
  add_subdirectory(fuzz)
endif()
