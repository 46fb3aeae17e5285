// Quantizes a Hugging Face model folder. quantctl and Python are thin callers of this.
#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "checkpoint/destination.h"
#include "checkpoint/operators.h"
#include "checkpoint/output_folder.h"
#include "checkpoint/plan.h"
#include "checkpoint/side_files.h"
#include "checkpoint/tasks.h"
#include "io/json.h"

namespace quantd {

// docs/checkpoints.md describes each, as a flag.
struct CheckpointRequest {
  std::string source;
  std::string destination;
  std::string scheme;
  std::string layout;
  std::optional<int64_t> group_size;
  std::vector<std::string> set;
  std::vector<std::string> loaders;  // --for
  std::vector<std::string> ignore;
  bool overwrite = false;
  std::optional<CalibrationRequest> calibration;  // Unset for rounding to nearest.
};

// What calibration hands over when it is done.
struct CalibrationOutcome {
  std::vector<std::string> files;  // As calibration_results.h describes them.
  std::string card;                // Markdown for the model card.
};

// What a run did, or would do. It refers to its Checkpoint.
struct CheckpointSummary {
  int64_t bytes_before() const;
  int64_t bytes_after() const;
  // The side files that are copied, and the old model's files that nothing takes the place of.
  std::vector<std::string> carried() const;
  std::vector<std::string> removed() const;
  Json ToJson() const;

  const CheckpointPlan& plan;
  const SideFiles& side_files;
  std::string path;
  Destination destination;
  std::optional<absl::Duration> time;  // Unset for a dry run.
};

class Checkpoint {
 public:
  // Reads the source as far as its headers, and decides what becomes of each tensor and file.
  static absl::StatusOr<std::unique_ptr<Checkpoint>> Plan(CheckpointRequest request);

  const CheckpointPlan& plan() const { return plan_; }
  // What calibration must know of each quantized step: its name, scheme and scale_group, the
  // attributes of calibrated_quant, and how a loader quantizes its activations.
  Json ListLayers() const;

  // Looks at the destination too, and writes nothing.
  absl::StatusOr<CheckpointSummary> DryRun() const;
  // Call it once. After an error, the destination holds one whole model if it did before.
  absl::StatusOr<CheckpointSummary> Write(const Operators& operators, const Progress& progress,
                                          const CalibrationOutcome& calibration = {});
  // Removes what Write has staged, and makes it fail. Any thread may call it, at any time.
  void Abandon();

 private:
  Checkpoint(CheckpointRequest request, Model model, CheckpointPlan plan, SideFiles side_files,
             absl::Time start);

  absl::StatusOr<Destination> Survey() const;
  absl::StatusOr<Destination> WriteTo(OutputFolder& folder, const Operators& operators,
                                      const Progress& progress,
                                      const CalibrationOutcome& calibration) const;
  absl::StatusOr<OutputFolder*> OpenFolder();

  const CheckpointRequest request_;
  const Model model_;
  const CheckpointPlan plan_;
  const SideFiles side_files_;
  const absl::Time start_;
  std::mutex mutex_;
  bool is_abandoned_ = false;
  std::unique_ptr<OutputFolder> folder_;
};

}  // namespace quantd
