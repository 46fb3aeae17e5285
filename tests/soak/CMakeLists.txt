quantd_test(soak_test
  SOURCES overload_test.cc program_test.cc restart_test.cc server_process.cc workload.cc
  LINKS quantd_client quantd_standard_proto quantd_test_support nlohmann_json::nlohmann_json)
string(COMPARE NOTEQUAL "${QUANTD_SANITIZE}" "" is_sanitized)
target_compile_definitions(soak_test PRIVATE QUANTD_PROGRAM="$<TARGET_FILE:quantd>"
  QUANTD_IS_SANITIZED=$<BOOL:${is_sanitized}>)
add_dependencies(soak_test quantd)
# Its clients are the whole load that it means to apply.
set_tests_properties(soak_test PROPERTIES RUN_SERIAL ON)
