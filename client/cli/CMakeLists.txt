# In the order of the help. commands/NAME.cc defines the Command `commands::NAME`.
set(commands
  run
  checkpoint
  calibrate
  evaluate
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
  SOURCES arguments.cc checkpoint_flags.cc connection.cc inputs.cc literal.cc on_interrupt.cc
          op_schema.cc operands.cc progress_bar.cc python_command.cc quantctl.cc ${command_sources}
  LINKS quantd_checkpoint quantd_client quantd_descriptions quantd_runtime)
target_link_libraries(quantd_cli PRIVATE CLI11::CLI11)
set_source_files_properties(quantctl.cc PROPERTIES COMPILE_DEFINITIONS
  "QUANTCTL_COMMANDS=${command_names};QUANTCTL_VERSION=\"${PROJECT_VERSION}\"")
# Built for a short compile, since it loops over no tensor's bytes.
target_compile_options(quantd_cli PRIVATE -Og)

quantd_program(quantctl SOURCES main.cc LINKS quantd_cli)
