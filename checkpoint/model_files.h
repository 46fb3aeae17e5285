// Which files of a folder belong to the model in it. Only those are ever copied or replaced.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace quantd {

enum class Role {
  kWeights,    // Under the names that loaders look for, with their index.
  kLoaded,     // Loaders read it: a config, a tokenizer, a template, code that they import.
  kCompanion,  // It goes with a model, but could as well be its owner's: a licence, a card.
};

// Paths are relative to the folder. Hidden files are in neither list.
struct FolderContents {
  std::map<std::string, Role> model_files;
  // Sorted. A folder that has none of the model's files is one entry.
  std::vector<std::string> others;
};

// `shards` are the model's, if they are known: an index may give them any names.
absl::StatusOr<FolderContents> SurveyFolder(const std::string& folder,
                                            const std::vector<std::string>& shards);

// What a file beside config.json is, as far as its name says.
std::optional<Role> RoleOfName(const std::string& name);

}  // namespace quantd
