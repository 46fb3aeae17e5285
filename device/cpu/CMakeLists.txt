quantd_library(quantd_cpu
  SOURCES
    block_encoder.cc block_tiles.cc cast_tiles.cc cpu_device.cc kronecker.cc matmul.cc pipeline.cc
    scale_tiles.cc slab_policy.cc
  LINKS quantd_device absl::fixed_array hwy::hwy)
quantd_list_files(quantd_cpu routines cpu_device.cc QUANTD_CPU_ROUTINES)
quantd_vectorize(routines/convert.cc kronecker.cc)

# Processors with SSSE3 and nothing later are too rare to compile for. SVE's vectors have no fixed
# size, which the loops need; those processors run NEON. Some compilers would replace the scalar
# fallback with emulated vectors, whose conversions differ.
target_compile_definitions(quantd_cpu PUBLIC HWY_BROKEN_EMU128=1
  "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128)")
