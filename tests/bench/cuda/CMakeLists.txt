quantd_program(cuda_timer
  SOURCES cuda_timer.cc
  LINKS quantd_conformance_data quantd_cuda_test_support)
set_target_properties(cuda_timer PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)

include(${PROJECT_SOURCE_DIR}/cmake/CudaKit.cmake)
