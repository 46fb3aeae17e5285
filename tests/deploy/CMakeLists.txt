add_test(NAME install_test COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/install_test.sh ${PROJECT_BINARY_DIR})
set_tests_properties(install_test PROPERTIES TIMEOUT ${test_timeout}
  ENVIRONMENT "CXX=${CMAKE_CXX_COMPILER};LDFLAGS=-Wl,-rpath,${QUANTD_CXX_RUNTIME_DIR}")

# The test builds these against the installed files. Here they are only listed, for the linter.
add_library(quantd_consumer OBJECT EXCLUDE_FROM_ALL consumer/main.cc ../../examples/in_process/main.cc)
target_link_libraries(quantd_consumer PRIVATE quantd_client quantd_runtime)
