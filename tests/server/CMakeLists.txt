quantd_test(server_test
  SOURCES limits_test.cc retry_test.cc security_test.cc server_test.cc shared_memory_test.cc
  LINKS quantd_server quantd_client quantd_conformance_cases)
quantd_test(open_inference_test
  SOURCES open_inference_test.cc
  LINKS quantd_server quantd_test_support)
