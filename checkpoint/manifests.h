// The JSON files that tell a loader what a quantized checkpoint holds.
#pragma once

#include <map>
#include <string>

#include "checkpoint/model.h"
#include "checkpoint/plan.h"

namespace quantd {

// How a loader quantizes the scheme's activations, as compressed-tensors' config would say it. Null
// if they stay in float.
Json ActivationArguments(const Scheme& scheme);

// The text of config.json, the index and ModelSlim's description, by file name.
absl::StatusOr<std::map<std::string, std::string>> Manifests(const Model& model,
                                                             const CheckpointPlan& plan);

}  // namespace quantd
