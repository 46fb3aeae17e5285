quantd_library(quantd_device
  SOURCES calibration.cc computation.cc launch.cc quant_matmul.cc run_in_parts.cc slab.cc
          worker_pool.cc solver/candidates.cc solver/solver.cc
  LINKS quantd_tensor Threads::Threads)

add_subdirectory(ascend)
add_subdirectory(cpu)

# Every kind of device that this build has.
quantd_library(quantd_devices
  SOURCES discover.cc
  LINKS quantd_ascend quantd_cpu)

if(QUANTD_CUDA)
  add_subdirectory(cuda)
  target_link_libraries(quantd_devices PRIVATE quantd_cuda)
  target_compile_definitions(quantd_devices PRIVATE QUANTD_CUDA)
endif()
