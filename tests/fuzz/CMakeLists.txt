# Under libFuzzer each target is a fuzzer. In any other build it is a test of its own seeds.
if(QUANTD_SANITIZE MATCHES fuzzer)
  set(is_fuzzing ON)
  add_library(quantd_fuzz_driver OBJECT libfuzzer_driver.cc)
  target_link_options(quantd_fuzz_driver INTERFACE -fsanitize=fuzzer)

  # The loops over elements parse nothing, and take many minutes to compile with every check.
  add_library(quantd_addresses_only INTERFACE)
  target_compile_options(quantd_addresses_only INTERFACE -O1 -fno-sanitize=undefined,fuzzer-no-link)
  foreach(library cpu reference conformance_data conformance_cases)
    target_link_libraries(quantd_${library} PRIVATE $<BUILD_INTERFACE:quantd_addresses_only>)
  endforeach()
else()
  add_library(quantd_fuzz_driver OBJECT seeds_driver.cc)
  target_link_libraries(quantd_fuzz_driver PUBLIC GTest::gtest)
  # Compiled but not linked, so that it cannot rot.
  add_library(quantd_libfuzzer_driver OBJECT libfuzzer_driver.cc)
  target_link_libraries(quantd_libfuzzer_driver PUBLIC quantd_base)
endif()
target_link_libraries(quantd_fuzz_driver PUBLIC quantd_base)

add_custom_target(fuzzers)

# quantd_fuzzer(name library...)
function(quantd_fuzzer name)
  set(arguments ${name}_fuzzer SOURCES ${name}_fuzzer.cc LINKS quantd_fuzz_driver ${ARGN})
  if(is_fuzzing)
    quantd_program(${arguments})
  else()
    quantd_test(${arguments})
  endif()
  add_dependencies(fuzzers ${name}_fuzzer)
endfunction()

quantd_fuzzer(frame quantd_transport)
quantd_fuzzer(npy quantd_sample_files)
quantd_fuzzer(safetensors quantd_sample_files)
quantd_fuzzer(stream quantd_server quantd_client quantd_conformance_cases)
