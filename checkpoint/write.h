// Carries out a plan.
#pragma once

#include "absl/status/status.h"
#include "checkpoint/destination.h"
#include "checkpoint/operators.h"
#include "checkpoint/output_folder.h"
#include "checkpoint/plan.h"
#include "checkpoint/side_files.h"
#include "checkpoint/tasks.h"

namespace quantd {

// Stages the plan's shards, and the JSON files that describe them. Fails on a weight that is NaN or
// infinite, even one that is copied.
absl::Status StageModel(const Model& model, const CheckpointPlan& plan, const Operators& operators,
                        OutputFolder& folder, const Progress& progress);

// Stages copies of the side files, but for those of which the destination keeps its own.
absl::Status StageSideFiles(const Model& model, const CheckpointPlan& plan,
                            const SideFiles& side_files, const Destination& destination,
                            OutputFolder& folder);

}  // namespace quantd
