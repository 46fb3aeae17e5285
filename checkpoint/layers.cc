#include "checkpoint/layers.h"

#include <algorithm>
#include <map>
#include <optional>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "base/errors.h"
#include "base/status_macros.h"
#include "base/text.h"
#include "checkpoint/layer_rules.h"
#include "checkpoint/module_patterns.h"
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

// For each layer that some of `patterns` match, by any name that it goes by, the last of them.
absl::StatusOr<std::map<const Layer*, size_t>> MatchLayers(absl::string_view flag,
                                                           absl::Span<const std::string> patterns,
                                                           const SourceTensors& tensors,
                                                           absl::Span<const Fusion> fusions) {
  std::map<const Layer*, size_t> matches;
  if (patterns.empty()) return matches;
  const auto modules_of = [](const Layer& layer) {
    std::vector<absl::string_view> names = {layer.module, ParentOf(layer.name)};
    if (const SplitExperts* split = layer.experts)
      names.insert(names.end(),
                   {split->module, ParentOf(split->stacks[0]), ParentOf(split->stacks[1])});
    return names;
  };
  ModuleSet modules = {"lm_head"};  // A tied one is not in the files.
  for (const auto& [name, tensor] : tensors) modules.emplace(ParentOf(name));
  for (const Fusion& fusion : fusions) {
    for (const Layer& layer : fusion) {
      for (const absl::string_view module : modules_of(layer)) modules.emplace(module);
    }
  }
  QUANTD_ASSIGN_OR_RETURN(const auto matched, MatchModules(flag, patterns, modules));
  for (const Fusion& fusion : fusions) {
    for (const Layer& layer : fusion) {
      for (const absl::string_view module : modules_of(layer)) {
        if (const auto found = matched.find(module); found != matched.end())
          matches[&layer] = std::max(matches[&layer], found->second);
      }
    }
  }
  return matches;
}

absl::Status ApplyFlags(const LayerFlags& flags, const SourceTensors& tensors,
                        std::vector<Fusion>& fusions) {
  QUANTD_ASSIGN_OR_RETURN(const auto ignored,
                          MatchLayers(kIgnored, flags.ignore, tensors, fusions));
  QUANTD_ASSIGN_OR_RETURN(const auto set,
                          MatchLayers("--set", flags.set_patterns, tensors, fusions));
  std::vector<bool> has_effect(flags.set_patterns.size());
  for (Fusion& fusion : fusions) {
    std::optional<size_t> last;
    for (Layer& layer : fusion) {
      if (ignored.contains(&layer) && layer.left_alone.empty()) layer.left_alone = kIgnored;
      if (const auto found = set.find(&layer); found != set.end() && layer.left_alone.empty())
        last = std::max(last.value_or(0), found->second);
    }
    if (!last) continue;
    has_effect[*last] = true;
    for (Layer& layer : fusion) layer.set_to = flags.set_schemes[*last];
  }
  const size_t idle = std::ranges::find(has_effect, false) - has_effect.begin();
  if (idle == has_effect.size()) return absl::OkStatus();
  return Invalid(
      "--set %s changes no layer: those that it matches stay in float, or get the scheme of a "
      "later --set; leave it out (--dry-run lists the layers)",
      Quote(flags.set_patterns[idle]));
}

}  // namespace

absl::StatusOr<std::vector<Fusion>> FindLayers(const SourceTensors& tensors,
                                               absl::Span<const SplitExperts> experts,
                                               absl::Span<const absl::string_view> fused,
                                               const LayerFlags& flags) {
  std::vector<Layer> layers = ListLayers(tensors, experts);
  ApplyNameRules(layers);
  std::map<std::string, Fusion> by_key;
  for (Layer& layer : layers) {
    const bool is_stack = layer.kind == Layer::kUnknownStack;
    Fusion& fusion = by_key[is_stack ? layer.name : FusionKey(layer.module, fused)];
    fusion.push_back(std::move(layer));
  }
  std::vector<Fusion> fusions;
  fusions.reserve(by_key.size());
  for (auto& [key, fusion] : by_key) fusions.push_back(std::move(fusion));
  QUANTD_RETURN_IF_ERROR(ApplyFlags(flags, tensors, fusions));
  return fusions;
}

}  // namespace quantd
