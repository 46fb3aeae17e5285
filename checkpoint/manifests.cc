#include "checkpoint/manifests.h"

#include <re2/re2.h>

#include <algorithm>
#include <deque>
#include <set>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "base/errors.h"
#include "base/status_macros.h"
#include "checkpoint/experts.h"
#include "checkpoint/layer_rules.h"
#include "checkpoint/names.h"

namespace quantd {
namespace {

// compressed-tensors

// Matches each name without a numbered part. That covers a tied head, which is not in the files.
constexpr char kOutsideTheBlocks[] = R"(re:[A-Za-z_]\w*(\.[A-Za-z_]\w*)*$)";

// What transformers calls towers and routers, whatever they are called in the files.
constexpr absl::string_view kTowersAndRouters[] = {"vision_tower", "audio_tower", "router"};

// For a layer in the files, those that vLLM may ask about too: the layer that it is joined into,
// and a member of that which the files may lack. It asks about experts only by their own names.
std::vector<std::string> ImpliedModules(absl::string_view module) {
  const auto sibling = [&](const char* leaf) { return absl::StrCat(ParentOf(module), ".", leaf); };
  if (LeafOf(module) == "q_proj") return {sibling("qkv_proj"), sibling("v_proj")};
  if (LeafOf(module) == "up_proj" && !IsExpert(module)) return {sibling("gate_up_proj")};
  return {};
}

// Makes entries that match some modules, and no quantized one.
//
// Loaders match them against their own names, which often differ: visual.blocks.0 may become
// model.visual.blocks.0. So a module gets a pattern for the shortest run of its parts that will do.
class ModuleList {
 public:
  explicit ModuleList(const CheckpointPlan& plan) {
    for (const Step& step : plan.steps) {
      if (step.scheme == nullptr) continue;
      Avoid(ParentOf(step.name));
      for (std::string& implied : ImpliedModules(ParentOf(step.name))) {
        Avoid(implied_.emplace_back(std::move(implied)));
      }
    }
  }

  void AddAsItIs(std::string entry) { entries_.insert(std::move(entry)); }

  void AddPattern(absl::string_view module) {
    for (const absl::string_view run : RunsOf(module)) {
      if (avoided_.contains(run)) continue;
      entries_.insert(absl::StrCat(R"(re:(.*\.)?)", RE2::QuoteMeta(std::string(run)), R"((\.|$))"));
      return;
    }
  }

  Json ToJson() const { return Json::ArrayOf(entries_); }

 private:
  void Avoid(absl::string_view module) {
    for (const absl::string_view run : RunsOf(module)) avoided_.insert(run);
  }

  std::deque<std::string> implied_;  // What `avoided_` refers to, beside the plan.
  absl::flat_hash_set<absl::string_view> avoided_ = {"model"};
  std::set<std::string> entries_;
};

// Loaders take every linear layer that is not listed for quantized.
Json IgnoreList(const CheckpointPlan& plan) {
  ModuleList list(plan);
  list.AddAsItIs("lm_head");
  list.AddAsItIs(kOutsideTheBlocks);
  for (const Step& step : plan.steps) {
    if (step.action != Action::kKeep) continue;
    const bool is_stack = IsExpertStack(step.name, step.source.spec());
    const std::string module = is_stack ? ExpertsOf(step.name) : std::string(ParentOf(step.name));
    list.AddAsItIs(module);
    if (!IsInNumberedBlock(module)) continue;
    list.AddPattern(module);
    if (is_stack) list.AddPattern("experts");
    if (IsInTower(module) || WhyLeftAlone(module)) {
      for (const absl::string_view part : kTowersAndRouters) list.AddPattern(part);
    }
    for (const std::string& implied : ImpliedModules(module)) list.AddPattern(implied);
  }
  return list.ToJson();
}

// Each ending of a module's name in whole parts, from the shortest, as an expression. One stands
// for all the experts of a layer.
std::vector<std::string> EndingsOf(absl::string_view module) {
  std::vector<std::string> endings;
  std::string ending;
  for (absl::string_view rest = module; !rest.empty(); rest = ParentOf(rest)) {
    const bool is_expert_number = endings.size() == 1 && IsExpert(module);
    const std::string part =
        is_expert_number ? R"(\d+)" : RE2::QuoteMeta(std::string(LeafOf(rest)));
    ending = endings.empty() ? part : absl::StrCat(part, R"(\.)", ending);
    endings.push_back(ending);
  }
  return endings;
}

// The scheme with the most weights takes all the layers that no other names. A loader quantizes
// whatever module a target finds, so each is the shortest ending that no other kind of module has.
Json TargetsOf(const CheckpointPlan& plan, const Scheme& scheme) {
  if (plan.schemes.size() == 1) return Json::Array({"Linear"});
  absl::flat_hash_set<absl::string_view> own;
  for (const Step& step : plan.steps) {
    if (step.scheme == &scheme) own.insert(ParentOf(step.name));
  }
  // The ignore list outranks targets, so a tower with the same endings needs no telling apart.
  absl::flat_hash_set<absl::string_view> harmless = own;
  for (const Step& step : plan.steps) {
    if (step.action == Action::kKeep) harmless.insert(ParentOf(step.name));
  }
  absl::flat_hash_set<absl::string_view> others;
  for (const Step& step : plan.steps) {
    for (absl::string_view module = ParentOf(step.name); !module.empty();
         module = ParentOf(module)) {
      if (!harmless.contains(module) && !others.insert(module).second) break;
    }
  }
  absl::flat_hash_set<std::string> taken;
  for (const absl::string_view module : others) {
    for (std::string& ending : EndingsOf(module)) taken.insert(std::move(ending));
  }

  const bool takes_the_rest = &scheme == plan.schemes.front();
  std::set<std::string> targets;
  if (takes_the_rest) targets.insert("Linear");
  for (const absl::string_view module : own) {
    // transformers finds the experts' scheme by the word "experts" in a target.
    if (takes_the_rest && !IsExpert(module)) continue;
    const std::vector<std::string> endings = EndingsOf(module);
    const auto ending =
        std::find_if(endings.begin() + (IsExpert(module) ? 2 : 0), endings.end(),
                     [&](const std::string& each) { return !taken.contains(each); });
    targets.insert(ending != endings.end() ? absl::StrCat(R"(re:(.*\.)?)", *ending, "$")
                                           : std::string(module));
  }
  return Json::ArrayOf(targets);
}

// Which scales of the activations a loader finds at run time: all, none, or those of the groups.
Json DynamicOf(const Scheme& scheme) {
  if (scheme.has(Extra::kInputGlobalScale)) return "local";
  return !scheme.has(Extra::kInputScale);
}

Json QuantizationArguments(const Scheme& scheme, bool for_activations) {
  const DType codes = for_activations ? *scheme.activations : scheme.codes;
  Json::Members members = {{"num_bits", int64_t{BitsOf(codes)}},
                           {"type", IsInteger(codes) ? "int" : "float"},
                           {"symmetric", !scheme.has(Extra::kZeroPoints)},
                           {"dynamic", for_activations ? DynamicOf(scheme) : Json(false)}};
  const auto [rows, columns] = scheme.block;
  if (for_activations && scheme.has(Extra::kInputScale)) {
    members.emplace_back("strategy", "tensor");
  } else if (columns == Block::kWholeRow || codes != scheme.codes) {
    members.emplace_back("strategy", for_activations ? "token" : "channel");
  } else if (rows == 1 || for_activations) {
    members.insert(members.end(),
                   {{"strategy", scheme.has(Extra::kGlobalScale) ? "tensor_group" : "group"},
                    {"group_size", columns}});
  } else {
    members.insert(members.end(),
                   {{"strategy", "block"}, {"block_structure", Json::Array({rows, columns})}});
  }
  if (scheme.scale == ScaleKind::kExponent) members.emplace_back("scale_dtype", "torch.uint8");
  if (scheme.scale == ScaleKind::kFloat8)
    members.emplace_back("scale_dtype", "torch.float8_e4m3fn");
  return Json::Object(members);
}

Json ConfigGroup(const CheckpointPlan& plan, const Scheme& scheme) {
  return Json::Object({{"targets", TargetsOf(plan, scheme)},
                       {"weights", QuantizationArguments(scheme, false)},
                       {"input_activations", ActivationArguments(scheme)},
                       {"output_activations", Json()},
                       {"format", std::string(scheme.format)}});
}

Json QuantizationConfig(const CheckpointPlan& plan) {
  // transformers takes the first group that names experts, shared ones too, for the routed ones'.
  std::vector<const Scheme*> schemes = plan.schemes;
  const auto expert = std::ranges::find_if(plan.steps, [](const Step& step) {
    return step.scheme != nullptr && IsExpert(ParentOf(step.name));
  });
  if (expert != plan.steps.end())
    std::iter_swap(schemes.begin(), std::ranges::find(schemes, expert->scheme));
  Json::Members groups;
  std::string format(schemes.front()->format);
  for (const Scheme* scheme : schemes) {
    groups.emplace_back(absl::StrCat("group_", groups.size()), ConfigGroup(plan, *scheme));
    if (scheme->format != schemes.front()->format) format = "mixed-precision";
  }
  Json::Members members = {{"quant_method", "compressed-tensors"},
                           {"format", format},
                           {"quantization_status", "compressed"},
                           {"config_groups", Json::Object(groups)},
                           {"ignore", IgnoreList(plan)}};
  // Keys and values are quantized just as that scheme's activations are.
  if (plan.has_fp8_cache)
    members.emplace_back("kv_cache_scheme", ActivationArguments(**FindScheme("FP8", "")));
  if (!plan.why_decoded_at_load.empty()) members.emplace_back("dequantize", true);
  return Json::Object(members);
}

// ModelSlim

absl::StatusOr<std::string> Description(const CheckpointPlan& plan) {
  constexpr char kUnquantized[] = "FLOAT";
  // The loader looks up each of its layers, even one that the files lack, such as a tied head.
  std::map<std::string, std::string> labels = {{"lm_head.weight", kUnquantized}};
  for (const Step& step : plan.steps) {
    const std::string label =
        step.scheme != nullptr ? std::string(step.scheme->name) : kUnquantized;
    for (const NamedSpec& output : step.outputs) labels[output.name] = label;
    // It asks how a layer's experts are stored by their module, or by the first of them.
    const absl::string_view module = ParentOf(step.name);
    if (LeafOf(step.name) == "weight" && IsExpert(module))
      labels.emplace(absl::StrCat(ParentOf(ParentOf(module)), ".weight"), label);
    if (IsExpertStack(step.name, step.source.spec())) {
      for (const char* leaf : {"", ".0.gate_proj", ".0.up_proj", ".0.down_proj"})
        labels.emplace(absl::StrCat(ExpertsOf(step.name), leaf, ".weight"), kUnquantized);
    }
    if (module == "language_model.model.embed_tokens") {
      labels.emplace("language_model.lm_head.weight", kUnquantized);
    }
  }
  // ModelSlim names a model with 4-bit experts after its other layers.
  const auto named = std::ranges::find(plan.schemes, false, &Scheme::pairs_rows);
  int64_t group_size = 0;
  for (const Scheme* scheme : plan.schemes)
    group_size = std::max(group_size, scheme->block.columns);
  Json::Members members = {
      {"version", "1.0.0"},
      {"model_quant_type", std::string((named != plan.schemes.end() ? **named : plan.scheme).name)},
      {"group_size", group_size},
      {"metadata", Json::Object({})},
      {"optional", Json::Object({})}};
  members.insert(members.end(), labels.begin(), labels.end());
  JsonObject description;
  QUANTD_RETURN_IF_ERROR(description.Set("", Json::Object(members)));
  return description.ToString();
}

// Both

Json WeightMap(const Model& model, const CheckpointPlan& plan) {
  Json::Members members;
  const auto add = [&](const NamedSpec& output, size_t shard) {
    members.emplace_back(output.name,
                         ShardFileName(plan.scheme.layout, shard, model.shards.size()));
  };
  for (const Step& step : plan.steps) {
    for (const NamedSpec& output : step.outputs) add(output, step.shard());
  }
  for (const CacheScale& scale : plan.cache_scales) add(scale.output, scale.shard);
  return Json::Object(members);
}

absl::StatusOr<std::string> Index(const Model& model, const CheckpointPlan& plan) {
  JsonObject index = model.index;
  QUANTD_RETURN_IF_ERROR(index.Set("/metadata/total_size", plan.output_bytes()));
  // The members are gone before their text is parsed, which saves much memory in a large model.
  const Json weight_map = WeightMap(model, plan);
  QUANTD_RETURN_IF_ERROR(index.Set("/weight_map", weight_map));
  return index.ToString();
}

absl::StatusOr<std::string> Config(const Model& model, const CheckpointPlan& plan) {
  JsonObject config = model.config;
  config.Erase("transformers_weights");  // The new files have the usual names.
  for (const char* path : kQuantizationConfigPaths) config.Erase(path);
  if (plan.scheme.layout == Layout::kCompressedTensors) {
    QUANTD_RETURN_IF_ERROR(config.Set("/quantization_config", QuantizationConfig(plan)));
  }
  if (!plan.scheme.quantizes() ||
      std::ranges::any_of(plan.schemes, &Scheme::decodes_only_to_bfloat16)) {
    // The rest of the model must load as that too.
    QUANTD_RETURN_IF_ERROR(config.Set("/dtype", "bfloat16"));
    if (config.Has("/torch_dtype")) QUANTD_RETURN_IF_ERROR(config.Set("/torch_dtype", "bfloat16"));
  }
  return config.ToString();
}

}  // namespace

Json ActivationArguments(const Scheme& scheme) {
  return scheme.activations ? QuantizationArguments(scheme, true) : Json();
}

absl::StatusOr<std::map<std::string, std::string>> Manifests(const Model& model,
                                                             const CheckpointPlan& plan) {
  std::map<std::string, std::string> files;
  const auto add = [&files](const std::string& name, absl::StatusOr<std::string> text) {
    if (!text.ok()) return WithContext("the new " + name, text.status());
    files[name] = *std::move(text);
    return absl::OkStatus();
  };
  const Layout layout = plan.scheme.layout;
  QUANTD_RETURN_IF_ERROR(add(kConfigFile, Config(model, plan)));
  if (layout == Layout::kModelSlim)
    QUANTD_RETURN_IF_ERROR(add(kModelSlimDescriptionFile, Description(plan)));
  if (model.shards.size() > 1)
    QUANTD_RETURN_IF_ERROR(add(IndexFileName(layout), Index(model, plan)));
  return files;
}

}  // namespace quantd
