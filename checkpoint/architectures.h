// What only a model's type can say about how it loads.
#pragma once

#include "absl/status/status.h"
#include "checkpoint/model.h"

namespace quantd {

// Fails for a model that transformers would load wrongly once it is quantized layer by layer.
absl::Status CheckArchitecture(const Model& model);

// Fails unless loaders of this model take experts that are stored one by one.
absl::Status CheckLoadsSplitExperts(const Model& model);

}  // namespace quantd
