quantd_test(cpu_conformance_test SOURCES cpu_conformance_test.cc cpu_threads_test.cc
  LINKS quantd_conformance hwy::hwy)
quantd_test(cpu_device_test SOURCES cpu_loops_test.cc slab_policy_test.cc LINKS quantd_cpu)

add_subdirectory(ascend)
add_subdirectory(cuda)
