quantd_library(quantd_reference
  SOURCES calibration.cc call.cc numbers.cc operators.cc quant_matmul.cc tensors.cc
  LINKS quantd_tensor)
target_compile_options(quantd_reference PRIVATE -O2)
