#include "client/cli/checkpoint/output_folder.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "base/errors.h"
#include "base/status_macros.h"
#include "base/text.h"
#include "client/cli/checkpoint/folders.h"

namespace quantd::cli {
namespace {

namespace fs = std::filesystem;

// Whether `path`, with every link followed, is `folder` or lies under it.
bool IsWithin(const fs::path& path, const fs::path& folder) {
  std::error_code ignored;
  for (fs::path at = fs::canonical(path, ignored); !at.empty(); at = at.parent_path()) {
    if (fs::equivalent(at, folder, ignored)) return true;
    if (!at.has_relative_path()) break;
  }
  return false;
}

bool IsModelFile(const fs::path& path) {
  return path.filename() == kConfigFile || path.extension() == ".safetensors";
}

}  // namespace

absl::Status CheckDestination(const std::string& path, const Model& source, bool overwrite) {
  std::error_code ignored;
  if (path.empty()) return Invalid("the destination is empty text; name a new folder");
  if (!fs::exists(path, ignored)) return absl::OkStatus();
  if (!fs::is_directory(path, ignored)) {
    return Invalid("%s is a file; name a new folder for the checkpoint", Quote(path));
  }
  QUANTD_ASSIGN_OR_RETURN(std::vector<fs::path> sources, VisibleEntries(source.folder));
  std::erase_if(sources, [&](const fs::path& entry) { return fs::is_directory(entry, ignored); });
  sources.emplace_back(source.folder);
  for (const fs::path& entry : sources) {
    if (!IsWithin(entry, path)) continue;
    return Invalid("%s holds the source %s; name a new folder", Quote(path), Quote(entry.string()));
  }
  QUANTD_ASSIGN_OR_RETURN(const std::vector<fs::path> entries, VisibleEntries(path));
  if (entries.empty()) return absl::OkStatus();
  if (!std::ranges::any_of(entries, IsModelFile)) {
    return Invalid("%s holds files that are no model, such as %s; name a new or empty folder",
                   Quote(path), Quote(entries.front().filename().string()));
  }
  if (overwrite) return absl::OkStatus();
  return absl::AlreadyExistsError(absl::StrFormat(
      "%s holds a model already; name a new folder, or add --overwrite to replace its files",
      Quote(path)));
}

OutputFolder::OutputFolder(const std::string& path)
    : path_(path), staging_(path_ / ".quantctl-partial") {}

OutputFolder::~OutputFolder() {
  if (lock_ == nullptr) return;
  std::error_code ignored;
  fs::remove_all(staging_, ignored);
  if (made_path_) rmdir(path_.c_str());  // Which fails unless it is empty.
}

absl::StatusOr<std::unique_ptr<OutputFolder>> OutputFolder::Create(const std::string& path,
                                                                   const Model& source,
                                                                   bool overwrite) {
  std::unique_ptr<OutputFolder> folder(new OutputFolder(path));
  std::error_code error;
  folder->made_path_ = fs::create_directories(path, error);
  QUANTD_RETURN_IF_ERROR(FolderStatus("create", path, error));

  const int descriptor = open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (descriptor < 0) return FileError("open", path);
  auto lock = std::make_unique<File>(descriptor, path);
  // Other errors mean a file system without locks.
  if (flock(descriptor, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    return Invalid("another quantctl is writing to %s; wait, or name another folder", Quote(path));
  }
  QUANTD_RETURN_IF_ERROR(CheckDestination(path, source, overwrite));
  folder->lock_ = std::move(lock);
  fs::remove_all(folder->staging_, error);  // What a killed run left.
  QUANTD_RETURN_IF_ERROR(FolderStatus("remove", folder->staging_, error));
  return folder;
}

absl::StatusOr<std::string> OutputFolder::Stage(const std::string& name) const {
  const fs::path path = staging_ / name;
  std::error_code error;
  fs::create_directories(path.parent_path(), error);
  QUANTD_RETURN_IF_ERROR(FolderStatus("write in", path_, error));
  return path.string();
}

absl::Status OutputFolder::Sync() const {
  if (fsync(lock_->descriptor()) == 0 || errno == EINVAL) return absl::OkStatus();
  return FileError("write", path_.string());
}

absl::Status OutputFolder::Publish() {
  const auto is_config = [](const fs::path& path) { return path.filename() == kConfigFile; };
  std::error_code error;

  QUANTD_ASSIGN_OR_RETURN(std::vector<fs::path> old, VisibleEntries(path_));
  std::ranges::partition(old, is_config);
  for (const fs::path& path : old) {
    if (fs::is_directory(path, error) && !fs::exists(staging_ / path.filename(), error)) continue;
    fs::remove_all(path, error);
    QUANTD_RETURN_IF_ERROR(FolderStatus("replace", path, error));
  }

  QUANTD_ASSIGN_OR_RETURN(std::vector<fs::path> staged, VisibleEntries(staging_));
  std::ranges::partition(staged, std::not_fn(is_config));
  for (const fs::path& path : staged) {
    // So that the order holds on the disk too.
    if (is_config(path)) QUANTD_RETURN_IF_ERROR(Sync());
    fs::rename(path, path_ / path.filename(), error);
    QUANTD_RETURN_IF_ERROR(FolderStatus("create", path_ / path.filename(), error));
  }
  return Sync();
}

}  // namespace quantd::cli
