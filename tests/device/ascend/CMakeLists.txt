add_subdirectory(stand_in)

quantd_library(quantd_ascend_fixture
  SOURCES fixture.cc
  LINKS quantd_ascend quantd_conformance_data quantd_test_support stand_in GTest::gtest)
add_dependencies(quantd_ascend_fixture cann_stand_in)

quantd_test_program(ascend_conformance_test
  SOURCES conformance_test.cc
  LINKS quantd_ascend_fixture quantd_conformance)
quantd_test_program(ascend_device_test
  SOURCES claims_test.cc faults_test.cc quant_matmul_test.cc releases_test.cc stand_in_test.cc
  LINKS quantd_ascend_fixture quantd_conformance_cases quantd_self_test)

# Runs some of a program's tests with one release of the stand-in on the library path.
function(ascend_test name program release filter)
  add_test(NAME ascend_${name} COMMAND ${program} --gtest_filter=${filter})
  set_tests_properties(ascend_${name} PROPERTIES
    ENVIRONMENT_MODIFICATION LD_LIBRARY_PATH=path_list_prepend:${CANN_STAND_IN_DIR}/${release}
    TIMEOUT ${test_timeout})
endfunction()

ascend_test(conformance_new_cann ascend_conformance_test 9.2 *)
ascend_test(conformance_old_cann ascend_conformance_test old *)
ascend_test(new_cann ascend_device_test 9.2 -Cann91.*:OldCann.*:EarlierCann.*:Abandoned.*)
ascend_test(cann_9.1 ascend_device_test 9.1 EarlierCann.*:Cann91.*)
ascend_test(cann_9.0 ascend_device_test 9.0 EarlierCann.*)
ascend_test(cann_8.5 ascend_device_test 8.5 EarlierCann.*)
ascend_test(old_cann ascend_device_test old OldCann.*:SelfTest.*)
# It leaves CANN open for the rest of its process.
ascend_test(abandoned ascend_device_test 9.2 Abandoned.*)

if(QUANTD_RPC)
  quantd_test(ascend_service_test SOURCES service_test.cc
    LINKS quantd_ascend_fixture quantd_checkpoint quantd_client quantd_sample_files)
  add_dependencies(ascend_service_test quantd)
  target_compile_definitions(ascend_service_test PRIVATE
    QUANTD_PROGRAM="$<TARGET_FILE:quantd>" CANN_STAND_IN_DIR="${CANN_STAND_IN_DIR}")
endif()
