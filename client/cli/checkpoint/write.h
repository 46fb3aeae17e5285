// Carries out a plan.
#pragma once

#include <map>
#include <string>

#include "absl/status/status.h"
#include "client/cli/checkpoint/operators.h"
#include "client/cli/checkpoint/output_folder.h"
#include "client/cli/checkpoint/plan.h"
#include "client/cli/progress_bar.h"

namespace quantd::cli {

// Stages the plan's shards. Fails on a weight that is NaN or infinite, even one that is copied.
absl::Status WriteShards(const Model& model, const CheckpointPlan& plan, const Operators& operators,
                         const OutputFolder& folder, ProgressBar& progress);

// Stages copies of the model's files of these `names`.
absl::Status CopyFiles(const Model& model, absl::Span<const std::string> names,
                       const OutputFolder& folder);

absl::Status WriteTexts(const std::map<std::string, std::string>& texts,
                        const OutputFolder& folder);

}  // namespace quantd::cli
