#include "io/output_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <filesystem>
#include <mutex>
#include <random>
#include <utility>

#include "base/errors.h"
#include "base/math.h"
#include "base/status_macros.h"
#include "base/text.h"
#include "io/folders.h"

namespace quantd {

constexpr int64_t kEagerWriteBytes = 512 * kKiB;

// A fresh name in a directory. A file of that name is removed with this object, or with the process
// if a signal that can be caught ends it.
class OutputFile::HiddenName {
 public:
  explicit HiddenName(const std::string& directory) {
    static std::once_flag once;
    std::call_once(once, CatchSignals);
    std::random_device random;
    entry_ = new Entry{absl::StrFormat("%s/.quantctl-%08x%08x.part", directory, random(), random()),
                       entries_.load()};
    while (!entries_.compare_exchange_weak(entry_->next, entry_)) {
    }
  }
  HiddenName(const HiddenName&) = delete;
  HiddenName& operator=(const HiddenName&) = delete;
  ~HiddenName() { unlink(path()); }

  const char* path() const { return entry_->path.c_str(); }

 private:
  // Never freed, so that a signal handler on any thread can walk the list without a lock.
  struct Entry {
    std::string path;
    Entry* next;
  };

  static void RemoveAllAndDie(int signal) {
    for (const Entry* entry = entries_; entry != nullptr; entry = entry->next) {
      unlink(entry->path.c_str());
    }
    std::signal(signal, SIG_DFL);
    std::raise(signal);
  }

  static void CatchSignals() {
    for (const int signal : {SIGINT, SIGTERM, SIGHUP}) {
      struct sigaction current = {};
      sigaction(signal, nullptr, &current);
      // A signal that is ignored, as under nohup, stays so.
      if (current.sa_handler == SIG_DFL) std::signal(signal, RemoveAllAndDie);
    }
  }

  static inline std::atomic<Entry*> entries_ = nullptr;
  Entry* entry_;
};

std::string DirectoryOf(const std::string& path) {
  const std::filesystem::path parent = std::filesystem::path(path).parent_path();
  return parent.empty() ? "." : parent.string();
}

absl::StatusOr<Readers> Readers::Of(const std::string& folder, const std::string& name) {
  const std::filesystem::path path = std::filesystem::path(folder) / name;
  std::error_code error;
  const std::filesystem::path real = std::filesystem::canonical(path, error);
  QUANTD_RETURN_IF_ERROR(FolderStatus("open", path, error));
  const std::filesystem::path above = std::filesystem::canonical(folder, error).parent_path();
  QUANTD_RETURN_IF_ERROR(FolderStatus("open", folder, error));
  struct stat file = {};
  if (stat(real.c_str(), &file) != 0) return FileError("open", path.string());
  Readers readers = {.group = file.st_gid, .group_may = true, .others_may = true};
  readers.LimitTo(file.st_mode);
  for (auto at = real.parent_path(); std::ranges::mismatch(at, above).in1 != at.end();
       at = at.parent_path()) {
    struct stat parent = {};
    if (stat(at.c_str(), &parent) != 0) return FileError("open", at.string());
    readers.group_may &= (parent.st_mode & (parent.st_gid == file.st_gid ? S_IXGRP : S_IXOTH)) != 0;
    readers.others_may &= (parent.st_mode & S_IXOTH) != 0;
  }
  return readers;
}

OutputFile::OutputFile() = default;
OutputFile::~OutputFile() = default;

absl::StatusOr<std::unique_ptr<OutputFile>> OutputFile::Create(const std::string& path,
                                                               int64_t size, Staging staging) {
  std::unique_ptr<OutputFile> output(new OutputFile);
  output->target_ = path;
  struct stat old = {};
  const bool replaces = stat(path.c_str(), &old) == 0;
  if (!replaces && errno != ENOENT) return FileError("write", path);
  if (replaces) {
    if (!S_ISREG(old.st_mode)) {
      return Invalid("%s is a directory, a pipe or a device; name a file to write", Quote(path));
    }
    if (access(path.c_str(), W_OK) != 0) return FileError("replace", path);
    std::error_code error;
    output->target_ = std::filesystem::canonical(path, error);
    if (error) return Invalid("cannot replace %s: %s", Quote(path), error.message());
  }

  const std::string directory = DirectoryOf(output->target_);
  const mode_t mode = replaces ? old.st_mode & 0777 : 0666;
  int descriptor = -1;
  if (staging == Staging::kUnnamed) {
    descriptor = open(directory.c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, mode);
  }
  if (descriptor < 0) {
    output->hidden_ = std::make_unique<HiddenName>(directory);
    descriptor = open(output->hidden_->path(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, mode);
  }
  if (descriptor < 0) return FileError("create", path);
  output->file_ = std::make_unique<File>(descriptor, path);
  if (replaces) fchmod(descriptor, mode);  // Undoes the umask, where files have modes at all.
  QUANTD_RETURN_IF_ERROR(output->Reserve(size));
  return output;
}

absl::StatusOr<std::unique_ptr<OutputFile>> OutputFile::CreateInPlace(const std::string& path,
                                                                      int64_t size,
                                                                      const Readers& readers) {
  const mode_t mode = 0600 | (readers.group_may ? 0060 : 0) | (readers.others_may ? 0006 : 0);
  const int descriptor = open(path.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, mode);
  if (descriptor < 0) return FileError("create", path);
  std::unique_ptr<OutputFile> output(new OutputFile);
  output->target_ = path;
  output->is_in_place_ = true;
  output->file_ = std::make_unique<File>(descriptor, path);
  struct stat created = {};
  if (fstat(descriptor, &created) != 0) return FileError("create", path);
  // The new file's group may be another than the one that was trusted.
  if (created.st_gid != readers.group && readers.group_may && !readers.others_may &&
      fchmod(descriptor, created.st_mode & 0700) != 0) {
    return FileError("protect", path);
  }
  QUANTD_RETURN_IF_ERROR(output->Reserve(size));
  output->file_.reset();
  return output;
}

absl::Status OutputFile::Reserve(int64_t size) const {
  if (size == 0 || fallocate(file_->descriptor(), 0, 0, size) == 0 || errno == EOPNOTSUPP)
    return absl::OkStatus();
  return FileError(absl::StrCat("reserve ", FormatBytes(size), " for"), file_->path());
}

absl::Status OutputFile::EnsureOpen() {
  const std::lock_guard lock(opening_);
  if (file_ != nullptr) return absl::OkStatus();
  const int descriptor = open(target_.c_str(), O_WRONLY | O_CLOEXEC);
  if (descriptor < 0) return FileError("write", target_);
  file_ = std::make_unique<File>(descriptor, target_);
  return absl::OkStatus();
}

absl::Status OutputFile::WriteAt(int64_t offset, const absl::Cord& bytes) {
  QUANTD_RETURN_IF_ERROR(EnsureOpen());
  QUANTD_RETURN_IF_ERROR(file_->WriteAt(offset, bytes));
  // Sets the disk to work now, so that Commit has little to wait for. Commit reports any error.
  if (std::cmp_greater_equal(bytes.size(), kEagerWriteBytes)) {
    sync_file_range(file_->descriptor(), offset, bytes.size(), SYNC_FILE_RANGE_WRITE);
  }
  return absl::OkStatus();
}

absl::Status OutputFile::Commit() {
  QUANTD_RETURN_IF_ERROR(EnsureOpen());
  // Some file systems report a full disk only here.
  if (fdatasync(file_->descriptor()) != 0) return FileError("write", file_->path());
  if (is_in_place_) {
    file_.reset();
    return absl::OkStatus();
  }
  if (hidden_ == nullptr) {
    const std::string self = absl::StrCat("/proc/self/fd/", file_->descriptor());
    const auto link_as = [&](const char* name) {
      return linkat(AT_FDCWD, self.c_str(), AT_FDCWD, name, AT_SYMLINK_FOLLOW) == 0;
    };
    if (link_as(target_.c_str())) return absl::OkStatus();
    // Only a rename can replace a file, and only a file with a name can be renamed.
    hidden_ = std::make_unique<HiddenName>(DirectoryOf(target_));
    if (!link_as(hidden_->path())) return FileError("create", file_->path());
  }
  if (rename(hidden_->path(), target_.c_str()) != 0) return FileError("create", file_->path());
  return absl::OkStatus();
}

}  // namespace quantd
