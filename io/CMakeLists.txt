quantd_library(quantd_io
  SOURCES byte_source.cc convert.cc file.cc folders.cc fortran_order.cc json.cc json_object.cc npy.cc
          output_file.cc safetensors.cc stored_tensor.cc tensor_file.cc tensor_source.cc
  LINKS quantd_tensor absl::function_ref Threads::Threads)
target_link_libraries(quantd_io PRIVATE nlohmann_json::nlohmann_json PkgConfig::regex)
# Optimizing the JSON library further takes longer than it ever saves.
set_source_files_properties(json.cc json_object.cc safetensors.cc PROPERTIES COMPILE_OPTIONS -O1)
