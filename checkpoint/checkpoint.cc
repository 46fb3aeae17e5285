#include "checkpoint/checkpoint.h"

#include <algorithm>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/str_join.h"
#include "absl/time/clock.h"
#include "base/errors.h"
#include "base/status_macros.h"
#include "base/text.h"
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
  int64_t bytes = side_files.carried_bytes;
  for (const Step& step : plan.steps) bytes += step.output_bytes();
  return bytes;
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
    const bool is_written = name == kConfigFile || RoleOfName(name) == Role::kWeights;
    if (!is_written && !side_files.carried.contains(name)) names.push_back(name);
  }
  return names;
}

Json CheckpointSummary::ToJson() const {
  return Json::Object({{"scheme", std::string(plan.scheme.name)},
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
                       {"removed_from_destination", Json::ArrayOf(removed())}});
}

absl::StatusOr<std::unique_ptr<Checkpoint>> Checkpoint::Plan(CheckpointRequest request) {
  const absl::Time start = absl::Now();
  QUANTD_ASSIGN_OR_RETURN(const Scheme* scheme, FindScheme(request.scheme, request.layout));
  QUANTD_ASSIGN_OR_RETURN(const Loaders loaders, FindLoaders(request.loaders, scheme->layout));
  QUANTD_ASSIGN_OR_RETURN(const LayerFlags flags, ParseLayerFlags(request, *scheme));
  if (request.group_size)
    QUANTD_RETURN_IF_ERROR(CheckGroupSize(*request.group_size, *scheme, flags));
  QUANTD_ASSIGN_OR_RETURN(Model model, Model::Open(request.source));
  QUANTD_ASSIGN_OR_RETURN(
      CheckpointPlan plan,
      PlanCheckpoint(model, {scheme, request.group_size.value_or(0), loaders}, flags));
  QUANTD_ASSIGN_OR_RETURN(SideFiles side_files, FindSideFiles(model));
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

absl::StatusOr<CheckpointSummary> Checkpoint::DryRun() const {
  QUANTD_ASSIGN_OR_RETURN(Destination destination, Survey());
  return CheckpointSummary{plan_, side_files_, request_.destination, std::move(destination)};
}

absl::StatusOr<CheckpointSummary> Checkpoint::Write(const Operators& operators,
                                                    const Progress& progress) {
  QUANTD_ASSIGN_OR_RETURN(OutputFolder* const folder, OpenFolder());
  absl::StatusOr<Destination> destination = WriteTo(*folder, operators, progress);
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
                                                const Progress& progress) const {
  QUANTD_RETURN_IF_ERROR(Survey().status());
  QUANTD_RETURN_IF_ERROR(StageModel(model_, plan_, operators, folder, progress));
  // The work may have taken hours, in which the user may have added a file, or edited one.
  QUANTD_ASSIGN_OR_RETURN(Destination destination, Survey());
  QUANTD_RETURN_IF_ERROR(StageSideFiles(model_, plan_, side_files_, destination, folder));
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
