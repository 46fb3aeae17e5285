quantd_test(engine_test SOURCES engine_test.cc LINKS quantd_test_support)
quantd_test(local_executor_test SOURCES local_executor_test.cc
  LINKS quantd_runtime quantd_conformance_cases)
quantd_test(pool_test SOURCES pool_test.cc LINKS quantd_test_support)
quantd_test(self_test_test SOURCES self_test_test.cc LINKS quantd_self_test quantd_conformance_cases)
