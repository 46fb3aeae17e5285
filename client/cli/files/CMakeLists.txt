quantd_library(quantd_files
  SOURCES byte_source.cc convert.cc file.cc fortran_order.cc npy.cc output_file.cc safetensors.cc
          stored_tensor.cc tensor_file.cc tensor_source.cc
  LINKS quantd_tensor absl::function_ref Threads::Threads)
target_link_libraries(quantd_files PRIVATE nlohmann_json::nlohmann_json)
set_source_files_properties(safetensors.cc PROPERTIES COMPILE_OPTIONS -O1)
