// The experts of a mixture, which some checkpoints stack in 3-D tensors.
#pragma once

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "checkpoint/model.h"

namespace quantd {

// Whether this tensor holds a matrix for each expert. Its parent is then the experts' module.
bool IsExpertStack(absl::string_view name, const TensorSpec& spec);

// Returns `experts`.gate_up_proj [E, 2I, H] and `experts`.down_proj [E, H, I] as the tensors
// `experts`.N.{gate,up,down}_proj.weight. Fails for any other arrangement.
absl::StatusOr<ModelTensors> SplitExperts(const ModelTensors& tensors, absl::string_view experts);

// Removes the two stacks of `experts`, and adds their `split` form.
void ReplaceStacks(ModelTensors& tensors, absl::string_view experts, ModelTensors split);

}  // namespace quantd
