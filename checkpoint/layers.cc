#include "checkpoint/layers.h"

#include <algorithm>
#include <map>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "base/status_macros.h"
#include "checkpoint/ignore_patterns.h"
#include "checkpoint/layer_rules.h"
#include "checkpoint/names.h"

namespace quantd {
namespace {

constexpr absl::string_view kIgnored = "--ignore";

bool IsMatrixWeight(absl::string_view name, const TensorSpec& spec) {
  return LeafOf(name) == "weight" && spec.rank() == 2;
}

// A Conv1D is stored [in, out], so its joined q, k and v are wider than they are tall.
bool HasConv1D(const SourceTensors& tensors) {
  return std::ranges::any_of(tensors, [](const auto& entry) {
    const TensorSpec& spec = entry.second.spec();
    return IsMatrixWeight(entry.first, spec) && LeafOf(ParentOf(entry.first)) == "c_attn" &&
           spec.shape[1] > spec.shape[0];
  });
}

std::vector<Layer> ListLayers(const SourceTensors& tensors,
                              absl::Span<const SplitExperts> experts) {
  std::vector<Layer> layers;
  absl::flat_hash_set<absl::string_view> split_stacks;
  for (const SplitExperts& split : experts) {
    split_stacks.insert(split.stacks.begin(), split.stacks.end());
    for (const auto& [name, weight] : split.weights) {
      layers.push_back({name, std::string(ParentOf(name)), &weight, Layer::kStackedExpert, &split});
    }
  }
  const bool has_conv1d = HasConv1D(tensors);
  for (const auto& [name, tensor] : tensors) {
    const std::string module(ParentOf(name));
    if (IsMatrixWeight(name, tensor.spec())) {
      Layer& layer = layers.emplace_back(name, module, &tensor);
      if (IsExpert(module)) layer.kind = Layer::kExpert;
      if (has_conv1d && HasConv1DName(module)) layer.kind = Layer::kConv1D;
    } else if (IsExpertStack(name, tensor.spec()) && !split_stacks.contains(name)) {
      layers.push_back({name, ExpertsOf(name), &tensor, Layer::kUnknownStack});
    }
  }
  return layers;
}

// A tower serves a language model. In a model of images or sound alone, it is all there is.
void ApplyNameRules(std::vector<Layer>& layers) {
  bool has_others = false;
  std::vector<Layer*> in_towers;
  for (Layer& layer : layers) {
    // A stack has no number of its own, and a split expert's says nothing of where it lies.
    const std::string& module = layer.experts != nullptr ? layer.experts->module : layer.module;
    layer.left_alone = WhyLeftAlone(module).value_or("");
    if (IsInTower(module)) {
      in_towers.push_back(&layer);
    } else if (layer.left_alone.empty()) {
      has_others = true;
    }
  }
  if (!has_others) return;
  for (Layer* layer : in_towers) layer->left_alone = "vision or audio tower";
}

absl::Status ApplyIgnorePatterns(const SourceTensors& tensors, absl::Span<const std::string> ignore,
                                 std::vector<Layer>& layers) {
  if (ignore.empty()) return absl::OkStatus();
  ModuleSet modules = {"lm_head"};  // A tied one is not in the files.
  for (const auto& [name, tensor] : tensors) modules.emplace(ParentOf(name));
  for (const Layer& layer : layers) {
    modules.insert(layer.module);
    if (layer.experts != nullptr) modules.insert(layer.experts->module);
  }
  QUANTD_ASSIGN_OR_RETURN(const ModuleSet ignored, MatchIgnorePatterns(ignore, modules));
  const auto holds_ignored = [&](const std::string& name) {
    return ignored.contains(ParentOf(name));
  };
  for (Layer& layer : layers) {
    const SplitExperts* split = layer.experts;
    const bool is_ignored =
        ignored.contains(layer.module) || holds_ignored(layer.name) ||
        (split != nullptr &&
         (ignored.contains(split->module) || std::ranges::any_of(split->stacks, holds_ignored)));
    if (is_ignored && layer.left_alone.empty()) layer.left_alone = kIgnored;
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::vector<Fusion>> FindLayers(const SourceTensors& tensors,
                                               absl::Span<const SplitExperts> experts,
                                               absl::Span<const absl::string_view> fused,
                                               absl::Span<const std::string> ignore) {
  std::vector<Layer> layers = ListLayers(tensors, experts);
  ApplyNameRules(layers);
  QUANTD_RETURN_IF_ERROR(ApplyIgnorePatterns(tensors, ignore, layers));
  std::map<std::string, Fusion> by_key;
  for (Layer& layer : layers) {
    const bool is_stack = layer.kind == Layer::kUnknownStack;
    Fusion& fusion = by_key[is_stack ? layer.name : FusionKey(layer.module, fused)];
    fusion.push_back(std::move(layer));
  }
  std::vector<Fusion> fusions;
  fusions.reserve(by_key.size());
  for (auto& [key, fusion] : by_key) fusions.push_back(std::move(fusion));
  return fusions;
}

}  // namespace quantd
