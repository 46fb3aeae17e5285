quantd_test(cpu_conformance_test SOURCES cpu_conformance_test.cc LINKS quantd_conformance hwy::hwy)
quantd_test(cpu_device_test SOURCES cpu_loops_test.cc slab_policy_test.cc LINKS quantd_cpu)
quantd_test(pool_test SOURCES pool_test.cc LINKS quantd_test_support)
quantd_test(self_test_test SOURCES self_test_test.cc LINKS quantd_self_test quantd_conformance_cases)

add_subdirectory(ascend)
add_subdirectory(cuda)
