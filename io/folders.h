#pragma once

#include <filesystem>
#include <system_error>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace quantd {

// FileError for a call of std::filesystem. OK if there was no error.
absl::Status FolderStatus(absl::string_view verb, const std::filesystem::path& path,
                          const std::error_code& error);

// What is at `path`, or not_found. A failure to tell is an error, so that nothing is overlooked.
absl::StatusOr<std::filesystem::file_type> TypeAt(const std::filesystem::path& path);
// The same for what a link leads to.
absl::StatusOr<std::filesystem::file_type> TypeBehind(const std::filesystem::path& path);

// The paths in `folder` whose names do not start with a dot, sorted.
absl::StatusOr<std::vector<std::filesystem::path>> VisibleEntries(
    const std::filesystem::path& folder);

// Whether `path`, with every link followed, is `folder` or lies under it. `path` need not exist.
absl::StatusOr<bool> IsWithin(const std::filesystem::path& path,
                              const std::filesystem::path& folder);

}  // namespace quantd
