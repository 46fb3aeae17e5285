// The JSON files that tell a loader what a quantized checkpoint holds.
#pragma once

#include <map>
#include <string>

#include "checkpoint/model.h"
#include "checkpoint/plan.h"

namespace quantd {

// The text of config.json, the index and ModelSlim's description, by file name.
absl::StatusOr<std::map<std::string, std::string>> Manifests(const Model& model,
                                                             const CheckpointPlan& plan);

}  // namespace quantd
