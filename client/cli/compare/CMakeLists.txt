target_sources(quantd_cli PRIVATE comparison.cc difference.cc side.cc)
set_source_files_properties(difference.cc TARGET_DIRECTORY quantd_cli
  PROPERTIES COMPILE_OPTIONS -O3)
