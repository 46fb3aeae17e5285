// The experts of a mixture, which some checkpoints stack in 3-D tensors.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "absl/strings/string_view.h"
#include "checkpoint/source_tensor.h"

namespace quantd {

// Whether this tensor holds a matrix for each expert.
bool IsExpertStack(absl::string_view name, const TensorSpec& spec);

// The module of all the experts of a layer, for the name of their stack, as loaders call it.
std::string ExpertsOf(absl::string_view stack);

// The stack of biases that the module `experts` has in GPT-OSS. With it, gate and up alternate row
// by row, so they stay together as gate_up_proj. The biases stay in their stacks.
std::string BiasesOf(absl::string_view experts);

// Where vLLM looks for the packed codes of such an expert's `weight`.
std::string PackedCodesWithBiases(absl::string_view weight);

// The experts of one layer, as the linear layers in which they are quantized.
struct SplitExperts {
  std::string module;
  std::array<std::string, 2> stacks;
  // MODULE.N.{gate,up,down}_proj.weight, each with a row for each output.
  SourceTensors weights;
};

// Splits the stacks whose arrangement is known, and passes over all others.
std::vector<SplitExperts> SplitStacks(const SourceTensors& tensors);

}  // namespace quantd
