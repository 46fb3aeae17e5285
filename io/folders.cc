#include "io/folders.h"

#include <algorithm>
#include <cerrno>

#include "io/file.h"

namespace quantd {

namespace fs = std::filesystem;

namespace {

absl::StatusOr<fs::file_type> TypeOf(const fs::path& path,
                                     fs::file_status (*look)(const fs::path&, std::error_code&)) {
  std::error_code error;
  const fs::file_type type = look(path, error).type();
  if (error && type != fs::file_type::not_found) return FolderStatus("look at", path, error);
  return type;
}

}  // namespace

absl::StatusOr<fs::file_type> TypeAt(const fs::path& path) {
  return TypeOf(path, fs::symlink_status);
}

absl::StatusOr<fs::file_type> TypeBehind(const fs::path& path) { return TypeOf(path, fs::status); }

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

absl::StatusOr<bool> IsWithin(const fs::path& path, const fs::path& folder) {
  std::error_code error;
  fs::path at = fs::weakly_canonical("." / path, error);
  // Two paths may lead to one folder, as with a bind mount.
  while (!error || error == std::errc::no_such_file_or_directory) {
    if (fs::equivalent(at, folder, error)) return true;
    if (!at.has_relative_path()) return false;
    at = at.parent_path();
  }
  return FolderStatus("look at", path, error);
}

}  // namespace quantd
