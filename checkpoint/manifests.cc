#include "checkpoint/manifests.h"

#include <re2/re2.h>

#include <set>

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
constexpr char kTowersAndRouters[] = R"(re:(.*\.)?(vision_tower|audio_tower|router)(\.|$))";

// Loaders take every linear layer that is not listed for quantized, and they match the list against
// their own names, which often differ: visual.blocks.0 may become model.visual.blocks.0. So beside
// each name goes a pattern for the shortest run of its parts that no quantized layer has.
Json IgnoreList(const CheckpointPlan& plan) {
  absl::flat_hash_set<absl::string_view> taken = {"model"};
  for (const Step& step : plan.steps) {
    if (step.action != Action::kQuantize) continue;
    for (const absl::string_view run : RunsOf(ParentOf(step.name))) taken.insert(run);
  }
  std::set<std::string> entries = {"lm_head", kOutsideTheBlocks};
  for (const Step& step : plan.steps) {
    if (step.action != Action::kKeep) continue;
    const absl::string_view module = ParentOf(step.name);
    entries.emplace(module);
    if (!IsInNumberedBlock(module)) continue;
    if (WhyLeftAlone(module)) entries.insert(kTowersAndRouters);
    for (const absl::string_view run : RunsOf(module)) {
      if (taken.contains(run)) continue;
      entries.insert(absl::StrCat(R"(re:(.*\.)?)", RE2::QuoteMeta(std::string(run)), R"((\.|$))"));
      break;
    }
  }
  return Json::ArrayOf(entries);
}

Json QuantizationArguments(const Scheme& scheme, bool for_activations) {
  Json::Members members = {{"num_bits", int64_t{BitsOf(scheme.codes)}},
                           {"type", IsInteger(scheme.codes) ? "int" : "float"},
                           {"symmetric", true},
                           {"dynamic", for_activations}};
  const auto [rows, columns] = scheme.block;
  if (columns == Block::kWholeRow) {
    members.emplace_back("strategy", for_activations ? "token" : "channel");
  } else if (rows == 1 || for_activations) {
    members.insert(members.end(), {{"strategy", "group"}, {"group_size", columns}});
  } else {
    members.insert(members.end(),
                   {{"strategy", "block"}, {"block_structure", Json::Array({rows, columns})}});
  }
  if (scheme.scale == ScaleKind::kExponent) members.emplace_back("scale_dtype", "torch.uint8");
  return Json::Object(members);
}

Json QuantizationConfig(const CheckpointPlan& plan) {
  const Scheme& scheme = plan.scheme;
  const std::string format(scheme.format);
  const Json group =
      Json::Object({{"targets", Json::Array({"Linear"})},
                    {"weights", QuantizationArguments(scheme, false)},
                    {"input_activations",
                     scheme.quantizes_activations ? QuantizationArguments(scheme, true) : Json()},
                    {"output_activations", Json()},
                    {"format", format}});
  return Json::Object({{"quant_method", "compressed-tensors"},
                       {"format", format},
                       {"quantization_status", "compressed"},
                       {"config_groups", Json::Object({{"group_0", group}})},
                       {"ignore", IgnoreList(plan)}});
}

// ModelSlim

absl::StatusOr<std::string> Description(const CheckpointPlan& plan) {
  constexpr char kUnquantized[] = "FLOAT";
  const std::string label(plan.scheme.name);
  // The loader looks up each of its layers, even one that the files lack, such as a tied head.
  std::map<std::string, std::string> labels = {{"lm_head.weight", kUnquantized}};
  for (const Step& step : plan.steps) {
    for (const NamedSpec& output : step.outputs) {
      labels[output.name] = step.action == Action::kQuantize ? label : kUnquantized;
    }
    const absl::string_view module = ParentOf(step.name);
    if (IsExpertStack(step.name, step.source.spec)) {
      for (const char* leaf : {"gate_proj", "up_proj", "down_proj"}) {
        labels.emplace(absl::StrCat(module, ".0.", leaf, ".weight"), kUnquantized);
      }
    }
    if (module == "language_model.model.embed_tokens") {
      labels.emplace("language_model.lm_head.weight", kUnquantized);
    }
  }
  Json::Members members = {{"version", "1.0.0"},
                           {"model_quant_type", label},
                           {"group_size", plan.scheme.block.columns},
                           {"metadata", Json::Object({})},
                           {"optional", Json::Object({})}};
  members.insert(members.end(), labels.begin(), labels.end());
  JsonObject description;
  QUANTD_RETURN_IF_ERROR(description.Set("", Json::Object(members)));
  return description.ToString();
}

// Both

absl::StatusOr<std::string> Index(const Model& model, const CheckpointPlan& plan) {
  Json::Members weight_map;
  int64_t total_size = 0;
  for (const Step& step : plan.steps) {
    for (const auto& [name, spec] : step.outputs) {
      weight_map.emplace_back(
          name, ShardFileName(plan.scheme.layout, step.source.shard, model.shards.size()));
      total_size += spec.num_bytes();
    }
  }
  JsonObject index = model.index;
  QUANTD_RETURN_IF_ERROR(index.Set("/metadata/total_size", total_size));
  QUANTD_RETURN_IF_ERROR(index.Set("/weight_map", Json::Object(weight_map)));
  return index.ToString();
}

absl::StatusOr<std::string> Config(const Model& model, const CheckpointPlan& plan) {
  JsonObject config = model.config;
  config.Erase("transformers_weights");  // The new files have the usual names.
  if (plan.scheme.layout == Layout::kModelSlim) {
    config.Erase("quantization_config");
  } else {
    QUANTD_RETURN_IF_ERROR(config.Set("/quantization_config", QuantizationConfig(plan)));
  }
  if (plan.scheme.decodes_only_to_bfloat16) {  // The rest of the model must load as that too.
    QUANTD_RETURN_IF_ERROR(config.Set("/dtype", "bfloat16"));
    if (config.Has("/torch_dtype")) QUANTD_RETURN_IF_ERROR(config.Set("/torch_dtype", "bfloat16"));
  }
  return config.ToString();
}

}  // namespace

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
