// The files of a model's folder other than its weights: the tokenizer, the licence, custom code.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cli/checkpoint/model.h"

namespace quantd::cli {

// Paths are relative to the model's folder, and sorted.
struct SideFiles {
  std::vector<std::string> carried;
  int64_t carried_bytes = 0;
  // Weights in other formats, folders that hold some, and very large files.
  std::vector<std::string> left_behind;
};

// Hidden files, and those that the quantized checkpoint writes anew, are in neither list.
absl::StatusOr<SideFiles> FindSideFiles(const Model& model);

}  // namespace quantd::cli
