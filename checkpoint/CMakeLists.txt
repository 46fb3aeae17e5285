quantd_library(quantd_checkpoint
  SOURCES band_codec.cc calibration_results.cc checkpoint.cc decoding.cc destination.cc downloads.cc
          experts.cc layer_rules.cc layers.cc loader_facts.cc loaders.cc manifests.cc model.cc
          model_card.cc model_files.cc model_reader.cc module_patterns.cc names.cc operators.cc
          output_folder.cc plan.cc recipe.cc report.cc scheme.cc side_files.cc source_tensor.cc
          tasks.cc write.cc
          compare/comparand.cc compare/comparison.cc compare/difference.cc
  LINKS quantd_executor quantd_io absl::flat_hash_map absl::flat_hash_set PkgConfig::regex)
# Built for a short compile. The files that loop over tensors' bytes ask for more.
target_compile_options(quantd_checkpoint PRIVATE -Og)
quantd_vectorize(band_codec.cc compare/difference.cc)
