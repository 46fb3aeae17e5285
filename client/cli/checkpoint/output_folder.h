#pragma once

#include <filesystem>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "client/cli/checkpoint/model.h"
#include "client/cli/files/file.h"

namespace quantd::cli {

// Fails if `path` holds any file of `source`, or if it is not empty. With `overwrite` it may hold
// another model. Writes nothing.
absl::Status CheckDestination(const std::string& path, const Model& source, bool overwrite);

// A model's folder in the making. Files gather in a hidden folder within it, which also works where
// it is a mount point. No loader takes it for a model until config.json arrives, last.
class OutputFolder {
 public:
  static absl::StatusOr<std::unique_ptr<OutputFolder>> Create(const std::string& path,
                                                              const Model& source, bool overwrite);

  OutputFolder(const OutputFolder&) = delete;
  OutputFolder& operator=(const OutputFolder&) = delete;
  // Removes whatever was not published.
  ~OutputFolder();

  // Returns where to write the file `name`, whose folder now exists.
  absl::StatusOr<std::string> Stage(const std::string& name) const;

  // Replaces the folder's visible files with the staged ones. Other folders within it stay.
  absl::Status Publish();

 private:
  explicit OutputFolder(const std::string& path);

  absl::Status Sync() const;

  std::filesystem::path path_;
  std::filesystem::path staging_;
  bool made_path_ = false;
  std::unique_ptr<File> lock_;  // The folder itself. Set once no other run is writing to it.
};

}  // namespace quantd::cli
