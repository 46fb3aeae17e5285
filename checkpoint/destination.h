// Whether a checkpoint may be written to a folder, and which of the folder's files it replaces.
#pragma once

#include <set>
#include <string>

#include "absl/status/statusor.h"
#include "checkpoint/model.h"
#include "checkpoint/side_files.h"

namespace quantd {

// Fails if writing to `path` could change the source, or put anything into its folder.
absl::Status CheckApart(const std::string& path, const Model& source, const SideFiles& side_files);

// Paths are relative to the folder.
struct Destination {
  // The older model's files.
  std::set<std::string> replaced;
  // The user's own files and folders. One that the source has too, such as a licence, is not
  // copied.
  std::set<std::string> kept;
};

// Fails if the folder is not empty, unless it holds a model and `overwrite` is set. Writes nothing.
absl::StatusOr<Destination> SurveyDestination(const std::string& path, const Model& source,
                                              const SideFiles& side_files, bool overwrite);

// Notes on a file that it is a copy of a source's, which tells a later run that it is not the
// user's own until it is edited. A file system without extended attributes takes no note.
void MarkAsCopy(const std::string& path);

}  // namespace quantd
