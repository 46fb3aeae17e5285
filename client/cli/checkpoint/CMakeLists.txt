target_sources(quantd_cli PRIVATE
  architectures.cc band_codec.cc bytes.cc destination.cc experts.cc folders.cc ignore_patterns.cc
  json_object.cc layer_rules.cc manifests.cc model.cc model_files.cc names.cc operators.cc
  output_folder.cc plan.cc report.cc scheme.cc side_files.cc tasks.cc write.cc)
target_link_libraries(quantd_cli PRIVATE absl::flat_hash_map absl::flat_hash_set PkgConfig::regex)
set_source_files_properties(bytes.cc TARGET_DIRECTORY quantd_cli PROPERTIES COMPILE_OPTIONS -O3)
