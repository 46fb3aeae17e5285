quantd_library(quantd_ops
  SOURCES
    arguments.cc blocks.cc common.cc registry.cc
    dequantize.cc dtype_cast.cc dynamic_block_quant.cc dynamic_mx_quant.cc dynamic_quant.cc
    flat_quant.cc quantize.cc trans_quant_param.cc
  LINKS quantd_device)
quantd_vectorize(common.cc)
