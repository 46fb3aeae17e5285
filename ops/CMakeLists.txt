quantd_library(quantd_ops
  SOURCES arguments.cc blocks.cc common.cc registry.cc
  LINKS quantd_device)
quantd_list_files(quantd_ops builtin registry.cc QUANTD_BUILTIN_OPS)
quantd_vectorize(common.cc)
