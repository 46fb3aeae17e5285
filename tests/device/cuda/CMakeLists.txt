quantd_library(quantd_cuda_test_support
  SOURCES on_gpu.cc
  LINKS quantd_cuda quantd_test_support)

quantd_test(cuda_host_test
  SOURCES indexing_test.cc planning_test.cc
  LINKS quantd_cuda_test_support)

quantd_test(cuda_gpu_test
  SOURCES cuda_device_test.cc exhaustive_test.cc gpu_main.cc probes.cu tuned_test.cc
  LINKS quantd_conformance quantd_cuda_test_support quantd_self_test)
set_tests_properties(cuda_gpu_test PROPERTIES SKIP_RETURN_CODE 77)
