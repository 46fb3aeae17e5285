// Carries out a plan.
#pragma once

#include "absl/status/status.h"
#include "client/cli/checkpoint/destination.h"
#include "client/cli/checkpoint/operators.h"
#include "client/cli/checkpoint/output_folder.h"
#include "client/cli/checkpoint/plan.h"
#include "client/cli/checkpoint/side_files.h"
#include "client/cli/progress_bar.h"

namespace quantd::cli {

// Stages the plan's shards, and the JSON files that describe them. Fails on a weight that is NaN or
// infinite, even one that is copied.
absl::Status StageModel(const Model& model, const CheckpointPlan& plan, const Operators& operators,
                        OutputFolder& folder, ProgressBar& progress);

// Stages copies of the side files, but for those of which the destination keeps its own.
absl::Status StageSideFiles(const Model& model, const SideFiles& side_files,
                            const Destination& destination, OutputFolder& folder);

}  // namespace quantd::cli
