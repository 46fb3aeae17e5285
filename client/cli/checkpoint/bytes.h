// The few passes that the client itself makes over a tensor's bytes.
#pragma once

#include <cstdint>
#include <optional>

#include "absl/strings/cord.h"
#include "tensor/tensor.h"

namespace quantd::cli {

// The index of the first NaN or infinity in a float16, bfloat16, float32 or float8_e8m0 tensor.
// Other dtypes are not looked at.
std::optional<int64_t> FindNonFinite(const Tensor& tensor);

// Converts 4-bit codes between two's complement and offset binary, either way.
absl::Cord FlipNibbleSigns(const absl::Cord& bytes);

// Cuts each row of `from` bytes to `to` bytes, or pads it with zeros.
absl::Cord ResizeRows(const absl::Cord& bytes, int64_t from, int64_t to);

}  // namespace quantd::cli
