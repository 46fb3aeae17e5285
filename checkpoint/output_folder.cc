// No system call replaces several files at once, but one rename can replace a link that they all go
// through. So files are swapped in three steps, by way of a hidden folder with old/ and new/ in it:
//
//   1. Each old file gets a second name in old/, and a link to its bytes in before/, where the link
//      `current` points. Each old or new name becomes a link through `current`. The folder still
//      reads as the old model.
//   2. The link `next`, which points to new/, is renamed to `current`. Now it reads as the new one.
//   3. Settling: each file of the model that `current` shows takes the place of its link.
//
// Settling before step 2 undoes the swap, so it also serves after an error, and after a kill.
//
// On a file system without links, such as FAT, step 1 moves the old files instead. Meanwhile the
// folder has no config.json, so no loader takes it, and the whole model is in new/ or in old/.
#include "checkpoint/output_folder.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <vector>

#include "base/errors.h"
#include "base/status_macros.h"
#include "base/text.h"
#include "checkpoint/model.h"
#include "io/folders.h"

namespace quantd {
namespace {

namespace fs = std::filesystem;
using Type = fs::file_type;

// The hidden folder has this name while all in it may be thrown away,
constexpr char kStaging[] = ".quantctl-partial";
// and this one while a model depends on it.
constexpr char kSwap[] = ".quantctl-swap";

absl::Status Check(int result, absl::string_view verb, const fs::path& path) {
  return result == 0 ? absl::OkStatus() : FileError(verb, path.string());
}

// Whether errno says that the file system, or the file's owner, allows no link.
bool LinkIsRefused() { return errno == EPERM || errno == EOPNOTSUPP || errno == ENOSYS; }

absl::Status MakeFolder(const fs::path& path) {
  std::error_code error;
  fs::create_directories(path, error);
  return FolderStatus("create", path, error);
}

absl::Status RemoveAll(const fs::path& path) {
  std::error_code error;
  fs::remove_all(path, error);
  return FolderStatus("remove", path, error);
}

// Makes the folder's entries reach the disk before whatever follows.
absl::Status Sync(const fs::path& folder) {
  const Descriptor opened(open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (opened && (fsync(opened.get()) == 0 || errno == EINVAL)) return absl::OkStatus();
  return FileError("write", folder.string());
}

// Sorted so that config.json comes last.
absl::StatusOr<std::vector<std::string>> FilesUnder(const fs::path& folder) {
  std::vector<std::string> names;
  std::error_code error;
  for (fs::recursive_directory_iterator it(folder, error), end; !error && it != end;
       it.increment(error)) {
    QUANTD_ASSIGN_OR_RETURN(const Type type, TypeAt(it->path()));
    if (type != Type::directory) names.push_back(it->path().lexically_relative(folder));
  }
  QUANTD_RETURN_IF_ERROR(FolderStatus("list", folder, error));
  std::ranges::sort(names, {},
                    [](const auto& name) { return std::pair(name == kConfigFile, name); });
  return names;
}

fs::path RedirectionOf(const fs::path& name) {
  return (fs::path(kSwap) / "current" / name).lexically_proximate(name.parent_path());
}

}  // namespace

OutputFolder::OutputFolder(const std::string& path)
    : path_(path), staging_(path_ / kStaging), swap_(path_ / kSwap) {}

absl::StatusOr<std::unique_ptr<OutputFolder>> OutputFolder::Open(const std::string& path) {
  std::unique_ptr<OutputFolder> folder(new OutputFolder(path));
  std::error_code error;
  folder->made_path_ = fs::create_directories(path, error);
  QUANTD_RETURN_IF_ERROR(FolderStatus("create", path, error));
  Descriptor lock(open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!lock) return FileError("open", path);
  // Other errors mean a file system without locks.
  if (flock(lock.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    return Invalid("another quantctl is writing to %s; wait, or name another folder", Quote(path));
  }
  folder->lock_ = std::move(lock);
  QUANTD_RETURN_IF_ERROR(folder->Settle());
  return folder;
}

absl::StatusOr<std::unique_ptr<OutputFile>> OutputFolder::Stage(const std::string& name,
                                                                int64_t size, Readers readers) {
  const std::lock_guard lock(mutex_);
  if (!lock_) return absl::CancelledError("interrupted");
  const fs::path path = staging_ / "new" / name;
  QUANTD_RETURN_IF_ERROR(MakeFolder(path.parent_path()));
  for (const fs::path& old : {path_ / name, path_ / kConfigFile}) {
    if (struct stat file = {}; stat(old.c_str(), &file) == 0) readers.LimitTo(file.st_mode);
  }
  return OutputFile::CreateInPlace(path, size, readers);
}

absl::Status OutputFolder::Publish(const std::set<std::string>& replaced) {
  const std::lock_guard lock(mutex_);
  if (!lock_) return absl::CancelledError("interrupted");
  QUANTD_RETURN_IF_ERROR(PrepareSwap());
  QUANTD_RETURN_IF_ERROR(Swap(replaced));
  return WithContext("the new model is in place, but tidying up failed", Settle());
}

void OutputFolder::Abandon() {
  const std::lock_guard lock(mutex_);
  if (!lock_) return;
  Settle().IgnoreError();                // The next run tries again.
  if (made_path_) rmdir(path_.c_str());  // Which fails unless it is empty.
  lock_ = Descriptor();
}

absl::Status OutputFolder::PrepareSwap() {
  QUANTD_RETURN_IF_ERROR(MakeFolder(staging_ / "old"));
  has_links_ = symlink("before", (staging_ / "current").c_str()) == 0;
  if (!has_links_ && !LinkIsRefused()) return FileError("write in", staging_.string());
  // Whatever it is, `next` is there until step 2.
  QUANTD_RETURN_IF_ERROR(
      has_links_ ? Check(symlink("new", (staging_ / "next").c_str()), "write in", staging_)
                 : MakeFolder(staging_ / "next"));
  QUANTD_RETURN_IF_ERROR(Sync(staging_ / "new"));
  QUANTD_RETURN_IF_ERROR(Sync(staging_));
  return Check(rename(staging_.c_str(), swap_.c_str()), "create", swap_);
}

absl::Status OutputFolder::Swap(const std::set<std::string>& replaced) {
  QUANTD_ASSIGN_OR_RETURN(const std::vector<std::string> staged, FilesUnder(swap_ / "new"));
  std::vector<std::string> old(replaced.begin(), replaced.end());
  std::ranges::partition(old, [](const std::string& name) { return name == kConfigFile; });
  for (const std::string& name : old) QUANTD_RETURN_IF_ERROR(SetAside(name));
  QUANTD_RETURN_IF_ERROR(Sync(swap_ / "old"));

  for (const std::string& name : old) QUANTD_RETURN_IF_ERROR(Redirect(name));
  for (const std::string& name : staged) {
    if (replaced.contains(name)) continue;
    QUANTD_ASSIGN_OR_RETURN(const Type type, TypeAt(path_ / name));
    if (type != Type::not_found) {
      return Invalid("%s is in the new model's way, and is not the old one's; move it away",
                     Quote((path_ / name).string()));
    }
    QUANTD_RETURN_IF_ERROR(MakeFolder((path_ / name).parent_path()));
    QUANTD_RETURN_IF_ERROR(Redirect(name));
  }
  QUANTD_RETURN_IF_ERROR(Sync(path_));
  return Check(rename((swap_ / "next").c_str(), (swap_ / "current").c_str()), "write in", swap_);
}

absl::Status OutputFolder::SetAside(const std::string& name) const {
  const fs::path from = path_ / name;
  const fs::path to = swap_ / "old" / name;
  QUANTD_RETURN_IF_ERROR(MakeFolder(to.parent_path()));
  if (has_links_) QUANTD_RETURN_IF_ERROR(ShowAsBefore(name));
  if (has_links_ && link(from.c_str(), to.c_str()) == 0) return absl::OkStatus();
  if (has_links_ && !LinkIsRefused()) return FileError("replace", from.string());
  return Check(rename(from.c_str(), to.c_str()), "replace", from);
}

// An old file may itself be a relative link, which would lead nowhere from old/.
absl::Status OutputFolder::ShowAsBefore(const std::string& name) const {
  const fs::path shown = fs::path(kSwap) / "before" / name;
  fs::path target = fs::path(kSwap) / "old" / name;
  QUANTD_ASSIGN_OR_RETURN(const Type type, TypeAt(path_ / name));
  std::error_code error;
  if (type == Type::symlink)
    target = fs::path(name).parent_path() / fs::read_symlink(path_ / name, error);
  QUANTD_RETURN_IF_ERROR(FolderStatus("look at", path_ / name, error));
  const fs::path way_up = fs::path(".").lexically_relative(shown.parent_path());
  QUANTD_RETURN_IF_ERROR(MakeFolder(path_ / shown.parent_path()));
  return Check(symlink((way_up / target).c_str(), (path_ / shown).c_str()), "create",
               path_ / shown);
}

absl::Status OutputFolder::Redirect(const std::string& name) const {
  if (!has_links_) return absl::OkStatus();
  const fs::path link = swap_ / "link";
  QUANTD_RETURN_IF_ERROR(Check(symlink(RedirectionOf(name).c_str(), link.c_str()), "create", link));
  return Check(rename(link.c_str(), (path_ / name).c_str()), "replace", path_ / name);
}

absl::StatusOr<bool> OutputFolder::IsRedirected(const std::string& name) const {
  QUANTD_ASSIGN_OR_RETURN(const Type type, TypeAt(path_ / name));
  if (type != Type::symlink) return false;
  std::error_code error;
  const fs::path target = fs::read_symlink(path_ / name, error);
  QUANTD_RETURN_IF_ERROR(FolderStatus("look at", path_ / name, error));
  return target == RedirectionOf(name);
}

// It may be cut off and run again at any point.
absl::Status OutputFolder::Settle() const {
  QUANTD_RETURN_IF_ERROR(RemoveAll(staging_));
  QUANTD_ASSIGN_OR_RETURN(const Type swap, TypeAt(swap_));
  if (swap != Type::directory) return absl::OkStatus();
  QUANTD_ASSIGN_OR_RETURN(const Type next, TypeAt(swap_ / "next"));
  const fs::path current = swap_ / (next == Type::not_found ? "new" : "old");
  const fs::path discarded = swap_ / (next == Type::not_found ? "old" : "new");
  QUANTD_RETURN_IF_ERROR(Sync(swap_));

  QUANTD_ASSIGN_OR_RETURN(const std::vector<std::string> gone, FilesUnder(discarded));
  for (const std::string& name : gone) {
    QUANTD_ASSIGN_OR_RETURN(const bool is_redirected, IsRedirected(name));
    QUANTD_ASSIGN_OR_RETURN(const Type successor, TypeAt(current / name));
    if (successor != Type::not_found) continue;
    const fs::path path = path_ / name;
    if (is_redirected) QUANTD_RETURN_IF_ERROR(Check(unlink(path.c_str()), "remove", path));
    if (fs::path(name).has_parent_path()) rmdir(path.parent_path().c_str());  // If it is empty.
  }
  QUANTD_ASSIGN_OR_RETURN(const std::vector<std::string> staying, FilesUnder(current));
  for (const std::string& name : staying) {
    const fs::path path = path_ / name;
    QUANTD_ASSIGN_OR_RETURN(const bool is_redirected, IsRedirected(name));
    QUANTD_ASSIGN_OR_RETURN(const Type type, TypeAt(path));
    if (!is_redirected && type != Type::not_found) continue;
    QUANTD_RETURN_IF_ERROR(MakeFolder(path.parent_path()));
    QUANTD_RETURN_IF_ERROR(Check(rename((current / name).c_str(), path.c_str()), "create", path));
  }
  QUANTD_RETURN_IF_ERROR(Sync(path_));
  QUANTD_RETURN_IF_ERROR(Check(rename(swap_.c_str(), staging_.c_str()), "remove", swap_));
  return RemoveAll(staging_);
}

}  // namespace quantd
