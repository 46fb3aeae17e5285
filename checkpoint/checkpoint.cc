#include "checkpoint/checkpoint.h"

#include <utility>

#include "absl/time/clock.h"
#include "base/status_macros.h"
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
                       {"reason", step.reason.empty() ? Json() : step.reason},
                       {"outputs", Json::ArrayOf(step.outputs, TensorJson)}});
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
  QUANTD_ASSIGN_OR_RETURN(Model model, Model::Open(request.source));
  QUANTD_ASSIGN_OR_RETURN(CheckpointPlan plan,
                          PlanCheckpoint(model, *scheme, loaders, request.ignore));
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
  QUANTD_RETURN_IF_ERROR(StageSideFiles(model_, side_files_, destination, folder));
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
