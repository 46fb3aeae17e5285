// One side of a comparison: the tensors of a file, or the weights that a checkpoint stands for.
#pragma once

#include <map>
#include <string>

#include "absl/status/statusor.h"
#include "checkpoint/scheme.h"
#include "io/tensor_source.h"

namespace quantd {

struct Comparand {
  // A plain tensor, or the codes of a quantized weight, under their logical spec. Thread-safe.
  TensorSource elements;
  // Set for a quantized weight.
  const Scheme* scheme = nullptr;
  TensorSource scales;
};

using Side = std::map<std::string, Comparand>;

// `operand` is a model's folder, FILE or FILE:TENSOR. A quantized layer appears as MODULE.weight,
// and stacked experts appear one by one.
absl::StatusOr<Side> OpenSide(const std::string& operand);

}  // namespace quantd
