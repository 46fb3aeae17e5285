// Carries out a plan.
#pragma once

#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "checkpoint/calibration_results.h"
#include "checkpoint/destination.h"
#include "checkpoint/operators.h"
#include "checkpoint/output_folder.h"
#include "checkpoint/plan.h"
#include "checkpoint/side_files.h"
#include "checkpoint/tasks.h"

namespace quantd {

// Stages the plan's shards, and the JSON files that describe them. Fails on a weight that is NaN or
// infinite, even one that is copied.
absl::Status StageModel(const Model& model, const CheckpointPlan& plan,
                        const CalibrationResults& calibration, const Operators& operators,
                        OutputFolder& folder, const Progress& progress);

// Stages copies of the side files, but for those of which the destination keeps its own.
// `passage` goes into the model card.
absl::Status StageSideFiles(const Model& model, const CheckpointPlan& plan,
                            const SideFiles& side_files, const Destination& destination,
                            absl::string_view passage, OutputFolder& folder);

}  // namespace quantd
