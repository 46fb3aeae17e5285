// The files that a quantized model takes over from its source: the tokenizer, the licence, its
// code.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "checkpoint/model.h"
#include "checkpoint/model_files.h"

namespace quantd {

// Paths are relative to the model's folder, and sorted.
struct SideFiles {
  std::map<std::string, Role> carried;
  int64_t carried_bytes = 0;
  // Whether a card is written although none is carried.
  bool has_new_card = false;
  // All else, since people publish the folder.
  std::vector<std::string> left_behind;
  // Those among them that have the name of a model's file, but are links to some other file.
  std::vector<std::string> stray_links;
};

// Hidden files, and those that the quantized checkpoint writes anew, are in no list.
absl::StatusOr<SideFiles> FindSideFiles(const Model& model);

}  // namespace quantd
