add_subdirectory(stand_in)

quantd_test_program(cuda_stand_in_test
  SOURCES
    calibration_test.cc cuda_device_test.cc division_test.cc faults_test.cc indexing_test.cc
    on_gpu.cc planning_test.cc stream_test.cc tuned_test.cc
  LINKS quantd_conformance quantd_cuda_on_host quantd_self_test)
function(stand_in_test name filter)
  add_test(NAME cuda_stand_in_${name} COMMAND cuda_stand_in_test --gtest_filter=${filter})
  set_tests_properties(cuda_stand_in_${name} PROPERTIES TIMEOUT ${test_timeout})
endfunction()
stand_in_test(conformance *Conformance*)
stand_in_test(kernels Tuned.*:OnStream.*:Calibration.*)
stand_in_test(device -*Conformance*:Tuned.*:OnStream.*:Calibration.*)

if(QUANTD_CUDA)
  quantd_library(quantd_cuda_test_support
    SOURCES on_gpu.cc
    LINKS quantd_cuda quantd_test_support)

  quantd_test(cuda_no_gpu_test SOURCES no_gpu_test.cc LINKS quantd_cuda)

  quantd_test(cuda_gpu_test
    SOURCES calibration_test.cc cuda_device_test.cc division_test.cc exhaustive_test.cc gpu_main.cc
            probes.cu stream_test.cc tuned_test.cc
    LINKS quantd_conformance quantd_cuda_test_support quantd_self_test)
  set_tests_properties(cuda_gpu_test PROPERTIES SKIP_RETURN_CODE 77)
endif()
