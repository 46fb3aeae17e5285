// The scale rules on one value at a time, for host code and for CUDA threads.
#pragma once

#include "tensor/dtype.h"
#include "tensor/formats.h"
#include "tensor/scalar_codec.h"

namespace quantd {
namespace scalar {

#define QUANTD_LANE_FN QUANTD_SCALAR_FN
#include "device/scale_rules-inl.h"
#undef QUANTD_LANE_FN

}  // namespace scalar

// The largest magnitude that an MX block may have after scaling. The OCP rule, which dst_type_max 0
// selects, allows anything below the power of two that follows the dtype's largest value.
inline float MxLimit(DType y, float dst_type_max) {
  if (dst_type_max > 0) return dst_type_max;
  return scalar::AsFloats(scalar::AsWords(LargestValue(y)) | scalar::kFractionMask);
}

}  // namespace quantd
