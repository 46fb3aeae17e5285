// Recognizes the quantized layers in a model's files, whichever tool wrote them.
#pragma once

#include "absl/status/statusor.h"
#include "checkpoint/model.h"
#include "checkpoint/source_tensor.h"

namespace quantd {

// The dtype that a quantized model's weights had before, as far as its config says.
DType FloatDType(const Model& model);

// Whether a tensor serves activations or a cache that a loader quantizes. It says nothing about a
// weight.
bool IsForActivations(absl::string_view name);

// The model's tensors under the names that its float original has. A quantized weight reads as
// `dtype`, and its scales and those of its activations are left out. Fails if one is stored in a
// way that cannot be decoded.
absl::StatusOr<SourceTensors> DecodedTensors(const Model& model, DType dtype);

}  // namespace quantd
