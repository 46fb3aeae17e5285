quantd_library(quantd_tensor
  SOURCES buffer.cc parse_dtype.cc spec.cc tensor.cc
  LINKS quantd_base absl::cord absl::inlined_vector)
quantd_vectorize(tensor.cc)
