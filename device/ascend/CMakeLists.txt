# CANN is opened at run time, so nothing of it is needed to build.
quantd_library(quantd_ascend
  SOURCES
    cann/acl.cc cann/cann.cc cann/libraries.cc cann/release.cc
    recipes/channels.cc recipes/conversions.cc recipes/dynamic.cc recipes/flat_quant.cc
    recipes/mx.cc recipes/quant_matmul.cc recipes/recipe.cc recipes/rectangles.cc
    recipes/scale_check.cc
    ascend_device.cc batch.cc chip.cc memory_pool.cc npu.cc
  LINKS quantd_device ${CMAKE_DL_LIBS})
