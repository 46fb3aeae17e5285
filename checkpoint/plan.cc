#include "checkpoint/plan.h"

#include <algorithm>
#include <set>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "base/errors.h"
#include "base/status_macros.h"
#include "base/text.h"
#include "checkpoint/decoding.h"
#include "checkpoint/downloads.h"
#include "checkpoint/experts.h"
#include "checkpoint/layer_rules.h"
#include "checkpoint/layers.h"
#include "checkpoint/names.h"
#include "checkpoint/recipe.h"

namespace quantd {
namespace {

// The model's own type, and those of the language models in it.
std::vector<std::string> TypesIn(const JsonObject& config) {
  std::vector<std::string> types;
  for (const char* part : {"", "text_config", "llm_config", "language_config",
                           "thinker_config/text_config", "encoder", "decoder"}) {
    types.push_back(config.StringAt(absl::StrCat(part, "/model_type")));
  }
  if (config.BoolAt("/is_encoder_decoder") == true) types.emplace_back("encoder-decoder");
  return types;
}

// Writes a tensor as floats, or as whatever else it holds.
Step Unquantized(const std::string& name, const SourceTensor& tensor, Action action,
                 std::string reason = "") {
  return {name, tensor, action, {{name, tensor.spec()}}, std::move(reason)};
}

// vLLM keeps one global scale and one scale of activations for the layers that it joins: a fusion,
// but of experts only each one's gate and up.
std::string ScaleGroupOf(const Choice& choice) {
  const std::string& module = choice.layer->module;
  if (!choice.scheme->has(Extra::kGlobalScale) && !choice.scheme->needs_data()) return "";
  if (!IsExpert(module)) return absl::StrCat(choice.fusion);
  return IsDownProjection(module) ? module : std::string(ParentOf(module));
}

Step Quantized(const Choice& choice, const SourceTensors& tensors) {
  const Layer& layer = *choice.layer;
  const Scheme& scheme = *choice.scheme;
  Step step = {.name = layer.name,
               .source = *layer.weight,
               .action = Action::kQuantize,
               .outputs = StoredTensors(scheme, layer.module, layer.weight->spec()),
               .reason = choice.reason,
               .scheme = &scheme,
               .scale_group = ScaleGroupOf(choice)};
  if (!tensors.contains(BiasesOf(ParentOf(ParentOf(layer.module))))) return step;
  // vLLM has a loader for GPT-OSS's experts alone, which transposes those that are not packed.
  if (scheme.is_packed()) {
    step.outputs[kCodes].name = PackedCodesWithBiases(layer.name);
  } else {
    step.stores_transposed = true;
    for (NamedSpec& output : step.outputs) std::ranges::reverse(output.spec.shape);
  }
  return step;
}

std::vector<Step> QuantizingSteps(const SourceTensors& tensors, const Recipe& recipe) {
  std::vector<Step> steps;
  absl::flat_hash_set<absl::string_view> planned;
  absl::flat_hash_set<std::string> widened;
  for (const Choice& choice : recipe.choices) {
    const auto& [layer, scheme, reason, is_for_a_loader, fusion] = choice;
    const bool stays_stacked = layer->experts && !scheme && !recipe.splits_float_stacks;
    if (layer->experts != nullptr) {
      for (const std::string& stack : layer->experts->stacks) {
        if (planned.insert(stack).second && stays_stacked)
          steps.push_back(Unquantized(stack, tensors.at(stack), Action::kKeep, reason));
      }
    }
    if (stays_stacked) continue;
    planned.insert(layer->name);
    steps.push_back(scheme != nullptr
                        ? Quantized(choice, tensors)
                        : Unquantized(layer->name, *layer->weight, Action::kKeep, reason));
    if (scheme != nullptr && scheme->layout == Layout::kModelSlim)
      widened.insert(layer->module + ".bias");
  }
  for (const auto& [name, tensor] : tensors) {
    if (planned.contains(name)) continue;
    const bool widens = widened.contains(name);
    steps.push_back(Unquantized(name, tensor, widens ? Action::kWiden : Action::kCopy));
    if (widens) steps.back().outputs[0].spec.dtype = DType::kFloat32;
  }
  std::ranges::sort(steps, {}, &Step::name);
  return steps;
}

std::vector<Step> DecodingSteps(const SourceTensors& tensors) {
  std::vector<Step> steps;
  for (const auto& [name, tensor] : tensors)
    steps.push_back(Unquantized(name, tensor, tensor.encoding() ? Action::kDecode : Action::kCopy));
  return steps;
}

// A module's two scales lie beside its first weight, and have that weight's dtype.
absl::StatusOr<std::vector<CacheScale>> CacheScales(const SourceTensors& tensors,
                                                    absl::Span<const std::string> attention) {
  std::vector<CacheScale> scales;
  for (const std::string& module : std::set(attention.begin(), attention.end())) {
    const std::string prefix = module + ".";
    const auto weight =
        std::find_if(tensors.lower_bound(prefix), tensors.end(), [](const auto& entry) {
          return entry.second.spec().rank() == 2 && IsFloatInput(entry.second.spec().dtype);
        });
    if (weight == tensors.end() || !weight->first.starts_with(prefix)) {
      return Invalid(
          "the attention module %s has no weight in the model's files, so its cache's scales "
          "would not load; leave out --kv-cache",
          Quote(module));
    }
    for (const char* part : {"k", "v"}) {
      const std::string name = absl::StrCat(prefix, part, "_scale");
      if (tensors.contains(name)) {
        return Invalid("the model has a tensor %s already; leave out --kv-cache", Quote(name));
      }
      scales.push_back({.output = {name, {weight->second.spec().dtype, {1}}},
                        .shard = weight->second.stored().shard,
                        .amax_name = absl::StrCat(module, ":", part, "_amax")});
    }
  }
  return scales;
}

bool HasCodes(const SourceTensors& tensors) {
  return std::ranges::any_of(tensors, [](const auto& entry) { return entry.second.encoding(); });
}

}  // namespace

const char* NameOf(Action action) {
  constexpr const char* kNames[] = {"quantize", "keep", "copy", "widen", "decode"};
  return kNames[static_cast<int>(action)];
}

int64_t Step::output_bytes() const {
  int64_t bytes = 0;
  for (const NamedSpec& output : outputs) bytes += output.spec.num_bytes();
  return bytes;
}

double CheckpointPlan::changed_share() const {
  double changed = 0;
  double all = 0;
  for (const Step& step : steps) {
    const auto weights = static_cast<double>(step.source.spec().num_elements());
    all += weights;
    if (step.action == Action::kQuantize || step.action == Action::kDecode) changed += weights;
  }
  return changed / all;
}

int64_t CheckpointPlan::output_bytes() const {
  int64_t bytes = 0;
  for (const Step& step : steps) bytes += step.output_bytes();
  for (const CacheScale& scale : cache_scales) bytes += scale.output.spec.num_bytes();
  return bytes;
}

absl::StatusOr<CheckpointPlan> PlanCheckpoint(const Model& model, const Wishes& wishes,
                                              const LayerFlags& flags,
                                              absl::Span<const std::string> attention) {
  const Scheme& scheme = *wishes.scheme;
  const Loaders& loaders = wishes.loaders;
  QUANTD_RETURN_IF_ERROR(CheckIsWholeModel(model));
  const DType dtype = scheme.quantizes() ? FloatDType(model) : scheme.codes;
  QUANTD_ASSIGN_OR_RETURN(const SourceTensors tensors, DecodedTensors(model, dtype));
  if (!scheme.quantizes() && !HasCodes(tensors)) {
    return Invalid(
        "--scheme %s decodes a quantized model, but %s has no quantized weight; use it "
        "as it is, or take another scheme",
        scheme.name, Quote(model.folder));
  }
  if (!scheme.quantizes() && !flags.ignore.empty()) {
    return Invalid("--ignore is %s, but --scheme %s decodes every layer; leave --ignore out",
                   Quote(flags.ignore[0]), scheme.name);
  }
  const std::vector<SplitExperts> experts = SplitStacks(tensors);
  const std::vector<std::string> types = TypesIn(model.config);
  QUANTD_ASSIGN_OR_RETURN(const std::vector<Fusion> layers,
                          FindLayers(tensors, experts, FusedLeavesFor(types), flags));
  const absl::StatusOr<Recipe> recipe = ChooseRecipe(layers, types, wishes);
  QUANTD_RETURN_IF_ERROR(
      WithContext(absl::StrCat(Quote(model.folder), " as ", scheme.name), recipe.status()));

  CheckpointPlan plan = {
      .scheme = scheme,
      .schemes = recipe->schemes,
      .loaders = loaders,
      .model_type = types.front(),
      .why_decoded_at_load = recipe->why_decoded_at_load,
      .steps = scheme.quantizes() ? QuantizingSteps(tensors, *recipe) : DecodingSteps(tensors),
      .is_calibrated = wishes.is_calibrated,
      .has_fp8_cache = wishes.has_fp8_cache};
  if (plan.has_fp8_cache) {
    QUANTD_ASSIGN_OR_RETURN(plan.cache_scales, CacheScales(tensors, attention));
  }
  for (const Loader loader : loaders) {
    if (scheme.quantizes() && !IsChecked(loader, plan.model_type)) plan.unchecked.insert(loader);
  }
  for (const auto& [name, tensor] : model.tensors) plan.source_bytes += tensor.spec.num_bytes();
  return plan;
}

}  // namespace quantd
