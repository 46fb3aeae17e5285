// Complete downloads that are no transformers model in safetensors. Each is named for what it is,
// since "download it again" would not help.
#pragma once

#include <string>

#include "absl/status/status.h"
#include "checkpoint/model.h"

namespace quantd {

// For a folder that lacks a config or weights. Fails if it holds something else that is known.
absl::Status CheckIsNoOtherDownload(const std::string& folder);

// Fails for a model that was saved with a LoRA still beside its layers.
absl::Status CheckIsWholeModel(const Model& model);

}  // namespace quantd
