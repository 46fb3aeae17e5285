#include "client/cli/checkpoint/folders.h"

#include <algorithm>
#include <cerrno>

#include "client/cli/files/file.h"

namespace quantd::cli {

namespace fs = std::filesystem;

absl::Status FolderStatus(absl::string_view verb, const fs::path& path,
                          const std::error_code& error) {
  if (!error) return absl::OkStatus();
  errno = error.value();
  return FileError(verb, path.string());
}

absl::StatusOr<std::vector<fs::path>> VisibleEntries(const fs::path& folder) {
  std::vector<fs::path> entries;
  std::error_code error;
  for (fs::directory_iterator it(folder, error), end; !error && it != end; it.increment(error)) {
    if (!it->path().filename().string().starts_with('.')) entries.push_back(it->path());
  }
  if (error) return FolderStatus("list", folder, error);
  std::ranges::sort(entries);
  return entries;
}

}  // namespace quantd::cli
