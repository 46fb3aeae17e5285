find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

# Other extensions bring their own nanobind, Abseil and Highway, which must not be mixed with ours.
nanobind_add_module(quantd_bindings STABLE_ABI NB_DOMAIN quantd NB_SUPPRESS_WARNINGS
  checkpoint.cc model_reader.cc module.cc operators.cc)
target_link_options(quantd_bindings PRIVATE LINKER:--exclude-libs,ALL)
target_link_libraries(quantd_bindings PRIVATE quantd_checkpoint quantd_runtime)
quantd_join_layer(quantd_bindings)
set_target_properties(quantd_bindings PROPERTIES
  OUTPUT_NAME quantd_engine LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/python)

if(SKBUILD)
  install(TARGETS quantd_bindings DESTINATION . COMPONENT python)
  install(TARGETS quantd quantctl DESTINATION ${SKBUILD_SCRIPTS_DIR} COMPONENT python)
endif()
