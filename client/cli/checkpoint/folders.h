#pragma once

#include <filesystem>
#include <system_error>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace quantd::cli {

// FileError for a call of std::filesystem. OK if there was no error.
absl::Status FolderStatus(absl::string_view verb, const std::filesystem::path& path,
                          const std::error_code& error);

// The paths in `folder` whose names do not start with a dot, sorted.
absl::StatusOr<std::vector<std::filesystem::path>> VisibleEntries(
    const std::filesystem::path& folder);

}  // namespace quantd::cli
