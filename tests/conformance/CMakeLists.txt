# The loops over elements, which are worth optimizing.
quantd_library(quantd_conformance_data
  SOURCES compare.cc inputs.cc
  LINKS quantd_reference)
target_compile_options(quantd_conformance_data PRIVATE -O2)

quantd_library(quantd_conformance_cases
  SOURCES
    calibration_cases.cc cast_cases.cc dynamic_cases.cc flat_quant_cases.cc known_answers.cc
    quant_matmul_cases.cc quantize_cases.cc shape_cases.cc
  LINKS quantd_conformance_data quantd_test_support)

# An object library, because nothing refers to the tests that it registers.
add_library(quantd_conformance OBJECT calibration_conformance.cc conformance.cc)
target_link_libraries(quantd_conformance PUBLIC quantd_conformance_cases quantd_cpu GTest::gtest)

quantd_test(compare_test SOURCES compare_test.cc LINKS quantd_conformance_data)
