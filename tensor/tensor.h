#pragma once

#include <vector>

#include "absl/strings/cord.h"
#include "tensor/spec.h"

namespace quantd {

// A whole tensor in memory. Copies share the bytes.
struct Tensor {
  TensorSpec spec;
  absl::Cord bytes;
};

// Returns the elements as float32, which is exact but for int32. Takes any real dtype of up to 32
// bits, except uint32.
std::vector<float> ToFloats(const Tensor& tensor);

// Takes int32 or int64.
std::vector<int64_t> ToIntegers(const Tensor& tensor);

}  // namespace quantd
