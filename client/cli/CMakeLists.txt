add_subdirectory(files)

# In the order of the help. commands/NAME.cc defines the Command `commands::NAME`.
set(commands
  run
  checkpoint
  compare
  infer
  ops
  devices
  health
  selftest
  inspect)

list(TRANSFORM commands REPLACE ".+" "commands/\\0.cc" OUTPUT_VARIABLE command_sources)
list(JOIN commands "," command_names)

quantd_library(quantd_cli
  SOURCES arguments.cc connection.cc inputs.cc json.cc literal.cc on_interrupt.cc op_schema.cc
          operands.cc progress_bar.cc quantctl.cc table.cc ${command_sources}
  LINKS quantd_files quantd_proto quantd_client quantd_server)
target_link_libraries(quantd_cli PRIVATE CLI11::CLI11 nlohmann_json::nlohmann_json)
set_source_files_properties(quantctl.cc PROPERTIES COMPILE_DEFINITIONS
  "QUANTCTL_COMMANDS=${command_names};QUANTCTL_VERSION=\"${PROJECT_VERSION}\"")
# Built for a short compile. The few files that loop over tensors' bytes ask for more.
target_compile_options(quantd_cli PRIVATE -Og)

add_subdirectory(checkpoint)
add_subdirectory(compare)

quantd_program(quantctl SOURCES main.cc LINKS quantd_cli)
