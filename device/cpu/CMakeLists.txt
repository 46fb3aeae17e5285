quantd_library(quantd_cpu
  SOURCES
    block_encoder.cc block_tiles.cc cast_tiles.cc cell_products.cc code_matrix.cc code_product.cc
    cpu_device.cc dense.cc kronecker.cc matmul.cc pipeline.cc rounding.cc scale_tiles.cc slab_policy.cc team.cc
  LINKS quantd_device absl::fixed_array hwy::hwy)
# Eigen is only headers, so a program that links the installed library needs none of it.
target_link_libraries(quantd_cpu PRIVATE OneDnn::OneDnn $<BUILD_LOCAL_INTERFACE:Eigen3::Eigen>)
quantd_list_files(quantd_cpu routines cpu_device.cc QUANTD_CPU_ROUTINES)
quantd_vectorize(routines/convert.cc routines/quant_matmul.cc cell_products.cc kronecker.cc)

# Processors with SSSE3 and nothing later are too rare to compile for. SVE's vectors have no fixed
# size, which the loops need; those processors run NEON. Some compilers would replace the scalar
# fallback with emulated vectors, whose conversions differ.
target_compile_definitions(quantd_cpu PUBLIC HWY_BROKEN_EMU128=1
  "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128)")
