#pragma once

#include <cstdint>
#include <functional>
#include <optional>

#include "absl/status/status.h"
#include "device/ascend/call.h"
#include "device/computation.h"
#include "tensor/dtype.h"

namespace quantd::ascend {

// Huawei's kernels overflow, underflow and flush subnormals where the definitions do not, and a
// block's scale shows whether that can have happened.
struct ScaleCheck {
  // Declines unless each scale is within the limits, or is code 0 for a block of zeros, and
  // each value is within any limits for those.
  absl::Status operator()(const uint8_t* values, const uint8_t* scales) const;

  DType values_dtype = DType::kFloat32;
  DType scale_dtype = DType::kFloat32;
  BlockGrid grid;
  // By default, far from where a scale, its reciprocal or a value that matters is subnormal.
  float least = 0x1p-100F;
  float most = 0x1p100F;
  // Each row is transformed first, so a block is known to be zero only if all of its row is.
  bool mixes_rows = false;
  // A scale below this would have been raised to it, that of a block of zeros too.
  float floor = 0;
  bool takes_zero_blocks = true;
  // For a kernel whose scales do not show everything: a value must be 0, or finite and this large.
  std::optional<float> least_value;
};

// As the check of a call whose first input has the values, and whose second output has their
// scales.
std::function<absl::Status(const StagedBytes&)> OnOutputScales(const ScaleCheck& check);

// Whether the kernels' rule for this `dst_type_max` gives the defined MX scale of every bfloat16.
// For other limits they multiply by a rounded reciprocal, which can double a scale.
inline bool IsExactMxLimit(float dst_type_max) { return dst_type_max == 6 || dst_type_max == 7; }

}  // namespace quantd::ascend
