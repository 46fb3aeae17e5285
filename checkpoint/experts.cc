#include "checkpoint/experts.h"

#include <re2/re2.h>

#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "checkpoint/names.h"

namespace quantd {
namespace {

constexpr int64_t kMostExperts = 1 << 16;

// How the names of a layer's two stacks end.
struct StackNames {
  absl::string_view gate_up;
  absl::string_view down;
};

constexpr StackNames kUsualNames = {"experts.gate_up_proj", "experts.down_proj"};
constexpr StackNames kGraniteNames = {"block_sparse_moe.input_linear.weight",
                                      "block_sparse_moe.output_linear.weight"};

// Whether these are [E, 2I, H] and [E, H, I]. No sizes pass both as they are and transposed.
bool HaveRowsForOutputs(const SourceTensor& gate_up, const SourceTensor& down) {
  const Shape& shape = down.spec().shape;
  return gate_up.spec().shape == Shape{shape[0], 2 * shape[2], shape[1]};
}

std::optional<SplitExperts> Split(const SourceTensors& tensors, const std::string& gate_up_name,
                                  const std::string& down_name) {
  const auto found = tensors.find(down_name);
  if (found == tensors.end() || found->second.spec().rank() != 3) return std::nullopt;
  SourceTensor gate_up = tensors.at(gate_up_name);
  SourceTensor down = found->second;
  if (!HaveRowsForOutputs(gate_up, down)) {
    gate_up = gate_up.Transposed();
    down = down.Transposed();
  }
  const int64_t count = down.spec().shape[0];
  if (!HaveRowsForOutputs(gate_up, down) || down.spec().num_elements() == 0 || count > kMostExperts)
    return std::nullopt;

  SplitExperts split = {.module = ExpertsOf(down_name), .stacks = {gate_up_name, down_name}};
  const bool has_biases = tensors.contains(BiasesOf(split.module));
  const int64_t inner = ColumnsOf(down.spec());
  for (int64_t e = 0; e < count; ++e) {
    const auto add = [&](absl::string_view leaf, SourceTensor weight) {
      split.weights.emplace(absl::StrCat(split.module, ".", e, ".", leaf, ".weight"),
                            std::move(weight));
    };
    if (has_biases) {
      add("gate_up_proj", gate_up.Matrix(e));
    } else {
      add("gate_proj", gate_up.Matrix(e).Rows(0, inner));
      add("up_proj", gate_up.Matrix(e).Rows(inner, inner));
    }
    add("down_proj", down.Matrix(e));
  }
  for (const auto& [name, weight] : split.weights) {
    if (tensors.contains(name)) return std::nullopt;
  }
  return split;
}

}  // namespace

bool IsExpertStack(absl::string_view name, const TensorSpec& spec) {
  static const LazyRE2 experts = {
      R"((^|[._])(experts|moe|(in|out)put_linear)\.|\.(up|down)_projs?$)"};
  return spec.rank() == 3 && RE2::PartialMatch(std::string(name), *experts);
}

std::string ExpertsOf(absl::string_view stack) {
  if (absl::EndsWith(stack, kGraniteNames.gate_up) || absl::EndsWith(stack, kGraniteNames.down))
    return absl::StrCat(ParentOf(ParentOf(stack)), ".experts");
  // As in experts.fc1.weight, where each stack is a module of its own.
  return std::string(ParentOf(absl::StripSuffix(stack, ".weight")));
}

std::string BiasesOf(absl::string_view experts) {
  return absl::StrCat(experts, ".gate_up_proj_bias");
}

std::string PackedCodesWithBiases(absl::string_view weight) {
  const absl::string_view module = ParentOf(weight);
  return absl::StrCat(ParentOf(module), LeafOf(module) == "down_proj" ? ".w2" : ".w13",
                      "_weight_packed");
}

std::vector<SplitExperts> SplitStacks(const SourceTensors& tensors) {
  std::vector<SplitExperts> layers;
  for (const auto& [name, tensor] : tensors) {
    if (!IsExpertStack(name, tensor.spec())) continue;
    for (const auto& [gate_up, down] : {kUsualNames, kGraniteNames}) {
      absl::string_view prefix = name;
      if (!absl::ConsumeSuffix(&prefix, gate_up)) continue;
      if (std::optional<SplitExperts> split = Split(tensors, name, absl::StrCat(prefix, down)))
        layers.push_back(*std::move(split));
    }
  }
  return layers;
}

}  // namespace quantd
