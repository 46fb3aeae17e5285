#include "checkpoint/checkpoint.h"

#include <algorithm>
#include <utility>
#include <variant>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "absl/time/clock.h"
#include "base/errors.h"
#include "base/status_macros.h"
#include "base/text.h"
#include "checkpoint/band_codec.h"
#include "checkpoint/calibration_results.h"
#include "checkpoint/manifests.h"
#include "checkpoint/model_card.h"
#include "checkpoint/model_files.h"
#include "checkpoint/write.h"

namespace quantd {
namespace {

Json StepJson(const Step& step) {
  const Encoding* const encoding = step.source.encoding();
  return Json::Object({{"source", TensorJson({step.name, step.source.spec()})},
                       {"decoded_from", encoding != nullptr ? encoding->name : Json()},
                       {"action", NameOf(step.action)},
                       {"scheme", step.scheme != nullptr ? std::string(step.scheme->name) : Json()},
                       {"group_size", step.scheme != nullptr && step.scheme->takes_any_group_size
                                          ? Json(step.scheme->block.columns)
                                          : Json()},
                       {"reason", step.reason.empty() ? Json() : step.reason},
                       {"outputs", Json::ArrayOf(step.outputs, TensorJson)}});
}

// A negative scale gives the spare lowest code to the positive side. Only the kernels for groups of
// integers with float activations are known to take one.
bool MayHaveNegativeScales(const Scheme& scheme, const Loaders& loaders) {
  return scheme.takes_any_group_size && !scheme.has(Extra::kZeroPoints) && !scheme.activations &&
         !loaders.contains(Loader::kVllmAscend);
}

Json LayerJson(const Step& step, const Loaders& loaders) {
  const Scheme& scheme = *step.scheme;
  Attributes attributes = QuantizationAttributes(scheme, step.source.spec());
  // The rest is what the name of a plain operator implies.
  attributes["scale_dtype"] = std::string(NameOf(scheme.scale_dtype(step.source.spec().dtype)));
  if (scheme.has(Extra::kZeroPoints)) attributes["zero_points"] = true;
  if (MayHaveNegativeScales(scheme, loaders)) attributes["negative_scales"] = true;
  Json::Members members;
  for (const auto& [name, value] : attributes)
    members.emplace_back(name, std::visit([](const auto& held) { return Json(held); }, value));
  return Json::Object({{"name", step.name},
                       {"scheme", std::string(scheme.name)},
                       {"scale_group", step.has_global_scale() ? step.scale_group : ""},
                       {"attributes", Json::Object(members)},
                       {"activations", ActivationArguments(scheme)}});
}

// `argument` is where the scheme came from.
absl::Status CheckSuitsMethod(const Scheme& scheme, absl::string_view argument,
                              const CheckpointRequest& request) {
  if (request.calibration && !scheme.quantizes()) {
    return Invalid("%s is %s, which has nothing to calibrate; use `quantctl checkpoint`", argument,
                   scheme.name);
  }
  if (request.calibration || !scheme.needs_data()) return absl::OkStatus();
  return Invalid(
      "%s is %s, which takes the scales of its activations from data; use `quantctl calibrate`, or "
      "take %s",
      argument, scheme.name, scheme.is_fp8() ? "FP8_DYNAMIC" : "NVFP4A16");
}

absl::StatusOr<bool> WantsFp8Cache(absl::string_view kv_cache, const Scheme& scheme) {
  if (kv_cache.empty()) return false;
  const std::string wanted = absl::AsciiStrToLower(kv_cache);
  if (wanted == "int8") return Invalid("--kv-cache is int8, which Quantd cannot write; give fp8");
  if (wanted != "fp8") return Invalid("--kv-cache is %s; give fp8", Quote(kv_cache));
  if (scheme.layout == Layout::kCompressedTensors) return true;
  return Invalid(
      "--kv-cache is fp8, but %s belongs to %s, in which Quantd cannot write a KV cache's scales; "
      "leave --kv-cache out",
      scheme.name, NameOf(scheme.layout));
}

absl::StatusOr<LayerFlags> ParseLayerFlags(const CheckpointRequest& request, const Scheme& scheme) {
  LayerFlags flags = {.ignore = request.ignore};
  for (const std::string& setting : request.set) {
    // An expression may have an equals sign of its own.
    const size_t equals = setting.rfind('=');
    if (equals == std::string::npos || equals == 0)
      return Invalid("--set is %s; give PATTERN=SCHEME, as in down_proj=W8A16", Quote(setting));
    QUANTD_ASSIGN_OR_RETURN(const Scheme* other,
                            FindScheme(setting.substr(equals + 1), "", "the scheme of --set"));
    if (!other->quantizes())
      return Invalid("--set is %s; to keep layers in float, use --ignore", Quote(setting));
    QUANTD_RETURN_IF_ERROR(CheckSuitsMethod(*other, "the scheme of --set", request));
    if (other->layout != scheme.layout) {
      return Invalid("--set is %s, which belongs to %s, but %s belongs to %s; take both from one",
                     Quote(setting), NameOf(other->layout), scheme.name, NameOf(scheme.layout));
    }
    flags.set_patterns.push_back(setting.substr(0, equals));
    flags.set_schemes.push_back(other);
  }
  // ModelSlim's description has one group size for the whole model.
  std::vector<const Scheme*> all = flags.set_schemes;
  all.push_back(&scheme);
  if (std::ranges::any_of(all, &Scheme::pairs_rows) &&
      !std::ranges::all_of(all, &Scheme::has_row_scales))
    return Invalid(
        "--set mixes W4A8_DYNAMIC with an MX scheme, which ModelSlim cannot describe; take one of "
        "them");
  return flags;
}

absl::Status CheckGroupSize(int64_t size, const Scheme& scheme, const LayerFlags& flags) {
  if (!scheme.takes_any_group_size &&
      !std::ranges::any_of(flags.set_schemes, &Scheme::takes_any_group_size)) {
    return Invalid("--group-size is %d, but %s has no choice of groups; leave it out", size,
                   scheme.name);
  }
  if (absl::c_linear_search(kGroupSizes, size)) return absl::OkStatus();
  return Invalid("--group-size is %d; give one of %s, which vLLM's kernels take", size,
                 absl::StrJoin(kGroupSizes, ", "));
}

Json LoaderJson(Loader loader) { return std::string(NameOf(loader)); }

}  // namespace

int64_t CheckpointSummary::bytes_before() const {
  return side_files.carried_bytes + plan.source_bytes;
}

int64_t CheckpointSummary::bytes_after() const {
  return side_files.carried_bytes + plan.output_bytes();
}

std::vector<std::string> CheckpointSummary::carried() const {
  std::vector<std::string> names;
  for (const auto& [name, role] : side_files.carried) {
    if (!destination.kept.contains(name)) names.push_back(name);
  }
  return names;
}

std::vector<std::string> CheckpointSummary::removed() const {
  std::vector<std::string> names;
  for (const std::string& name : destination.replaced) {
    const bool is_written = name == kConfigFile || RoleOfName(name) == Role::kWeights ||
                            (name == kModelCardFile && side_files.has_new_card);
    if (!is_written && !side_files.carried.contains(name)) names.push_back(name);
  }
  return names;
}

Json CheckpointSummary::ToJson() const {
  Json::Members members = {
      {"scheme", std::string(plan.scheme.name)},
      {"layout", std::string(NameOf(plan.scheme.layout))},
      {"loaders", Json::ArrayOf(plan.loaders, LoaderJson)},
      {"unchecked_loaders", Json::ArrayOf(plan.unchecked, LoaderJson)},
      {"dequantize", !plan.why_decoded_at_load.empty()},
      {"destination", path},
      {"dry_run", !time},
      {"quantized_share", plan.scheme.quantizes() ? plan.changed_share() : 0.0},
      {"bytes_before", bytes_before()},
      {"bytes_after", bytes_after()},
      {"seconds", time ? absl::ToDoubleSeconds(*time) : Json()},
      {"tensors", Json::ArrayOf(plan.steps, StepJson)},
      {"carried", Json::ArrayOf(carried())},
      {"left_behind", Json::ArrayOf(side_files.left_behind)},
      {"kept_in_destination", Json::ArrayOf(destination.kept)},
      {"removed_from_destination", Json::ArrayOf(removed())}};
  if (plan.is_calibrated) members.emplace_back("kv_cache", plan.has_fp8_cache ? "fp8" : Json());
  return Json::Object(members);
}

absl::StatusOr<std::unique_ptr<Checkpoint>> Checkpoint::Plan(CheckpointRequest request) {
  const absl::Time start = absl::Now();
  QUANTD_ASSIGN_OR_RETURN(const Scheme* scheme, FindScheme(request.scheme, request.layout));
  QUANTD_RETURN_IF_ERROR(CheckSuitsMethod(*scheme, "--scheme", request));
  const CalibrationRequest calibration = request.calibration.value_or(CalibrationRequest());
  Wishes wishes = {.scheme = scheme,
                   .group_size = request.group_size.value_or(0),
                   .is_calibrated = request.calibration.has_value()};
  QUANTD_ASSIGN_OR_RETURN(wishes.loaders, FindLoaders(request.loaders, scheme->layout));
  QUANTD_ASSIGN_OR_RETURN(wishes.has_fp8_cache, WantsFp8Cache(calibration.kv_cache, *scheme));
  QUANTD_ASSIGN_OR_RETURN(const LayerFlags flags, ParseLayerFlags(request, *scheme));
  if (request.group_size)
    QUANTD_RETURN_IF_ERROR(CheckGroupSize(*request.group_size, *scheme, flags));
  QUANTD_ASSIGN_OR_RETURN(Model model, Model::Open(request.source));
  QUANTD_ASSIGN_OR_RETURN(CheckpointPlan plan,
                          PlanCheckpoint(model, wishes, flags, calibration.attention));
  QUANTD_ASSIGN_OR_RETURN(SideFiles side_files, FindSideFiles(model));
  // What calibration measured is worth a card of its own.
  side_files.has_new_card = plan.is_calibrated && !side_files.carried.contains(kModelCardFile);
  QUANTD_RETURN_IF_ERROR(CheckApart(request.destination, model, side_files));
  return std::unique_ptr<Checkpoint>(new Checkpoint(std::move(request), std::move(model),
                                                    std::move(plan), std::move(side_files), start));
}

Checkpoint::Checkpoint(CheckpointRequest request, Model model, CheckpointPlan plan,
                       SideFiles side_files, absl::Time start)
    : request_(std::move(request)),
      model_(std::move(model)),
      plan_(std::move(plan)),
      side_files_(std::move(side_files)),
      start_(start) {}

Json Checkpoint::ListLayers() const {
  std::vector<Json> layers;
  for (const Step& step : plan_.steps) {
    if (step.scheme != nullptr) layers.push_back(LayerJson(step, plan_.loaders));
  }
  return Json::Array(layers);
}

absl::StatusOr<CheckpointSummary> Checkpoint::DryRun() const {
  QUANTD_ASSIGN_OR_RETURN(Destination destination, Survey());
  return CheckpointSummary{plan_, side_files_, request_.destination, std::move(destination)};
}

absl::StatusOr<CheckpointSummary> Checkpoint::Write(const Operators& operators,
                                                    const Progress& progress,
                                                    const CalibrationOutcome& calibration) {
  if (plan_.has_fp8_cache && plan_.cache_scales.empty())
    return Invalid("--kv-cache is fp8, but no module of this model has a KV cache; leave it out");
  QUANTD_ASSIGN_OR_RETURN(OutputFolder* const folder, OpenFolder());
  absl::StatusOr<Destination> destination = WriteTo(*folder, operators, progress, calibration);
  folder->Abandon();
  QUANTD_RETURN_IF_ERROR(destination.status());
  return CheckpointSummary{plan_, side_files_, request_.destination, *std::move(destination),
                           absl::Now() - start_};
}

void Checkpoint::Abandon() {
  const std::lock_guard lock(mutex_);
  is_abandoned_ = true;
  if (folder_ != nullptr) folder_->Abandon();
}

absl::StatusOr<Destination> Checkpoint::Survey() const {
  return SurveyDestination(request_.destination, model_, side_files_, request_.overwrite);
}

absl::StatusOr<Destination> Checkpoint::WriteTo(OutputFolder& folder, const Operators& operators,
                                                const Progress& progress,
                                                const CalibrationOutcome& calibration) const {
  QUANTD_RETURN_IF_ERROR(Survey().status());
  QUANTD_ASSIGN_OR_RETURN(const auto results, CalibrationResults::Open(calibration.files, plan_));
  QUANTD_RETURN_IF_ERROR(StageModel(model_, plan_, results, operators, folder, progress));
  // The work may have taken hours, in which the user may have added a file, or edited one.
  QUANTD_ASSIGN_OR_RETURN(Destination destination, Survey());
  QUANTD_RETURN_IF_ERROR(
      StageSideFiles(model_, plan_, side_files_, destination, calibration.card, folder));
  QUANTD_RETURN_IF_ERROR(folder.Publish(destination.replaced));
  return destination;
}

absl::StatusOr<OutputFolder*> Checkpoint::OpenFolder() {
  const std::lock_guard lock(mutex_);
  if (is_abandoned_) return absl::CancelledError("interrupted");
  QUANTD_ASSIGN_OR_RETURN(folder_, OutputFolder::Open(request_.destination));
  return folder_.get();
}

}  // namespace quantd
