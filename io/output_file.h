#pragma once

#include <sys/stat.h>

#include <cstdint>
#include <memory>
#include <mutex>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/cord.h"
#include "io/file.h"

namespace quantd {

// Who may read a file beside its owner, so that what is made from it can be kept from all others.
struct Readers {
  // Of the file `name` in `folder`, or of what a link there leads to. Each folder on the way to it
  // counts too, except those above `folder`.
  static absl::StatusOr<Readers> Of(const std::string& folder, const std::string& name);

  // Leaves out those who may not read a file of this mode.
  void LimitTo(mode_t mode) {
    group_may &= (mode & S_IRGRP) != 0;
    others_may &= (mode & S_IROTH) != 0;
  }

  gid_t group = 0;
  bool group_may = false;
  bool others_may = false;
};

// A file that appears at its path whole, on Commit, or not at all. Until then whatever is at the
// path stays as it is. A symbolic link at the path is followed.
class OutputFile {
 public:
  enum class Staging {
    // A file with no name, which not even SIGKILL leaves behind. Where the file system has no such
    // files, as on NFS, this means kHidden.
    kUnnamed,
    // A hidden file beside the path, removed on failure and on SIGINT, SIGTERM and SIGHUP.
    kHidden,
  };

  // Reserves `size` bytes, so that a full disk fails before the work starts.
  static absl::StatusOr<std::unique_ptr<OutputFile>> Create(const std::string& path, int64_t size,
                                                            Staging staging = Staging::kUnnamed);

  // For a new file in a folder that is itself published whole or not at all. It has its name from
  // the start, and holds a descriptor only from its first write until Commit.
  static absl::StatusOr<std::unique_ptr<OutputFile>> CreateInPlace(const std::string& path,
                                                                   int64_t size,
                                                                   const Readers& readers);

  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile();

  const std::string& path() const { return target_; }

  // Thread-safe.
  absl::Status WriteAt(int64_t offset, const absl::Cord& bytes);

  // Flushes the bytes to the disk, and gives them their name.
  absl::Status Commit();

 private:
  class HiddenName;

  OutputFile();

  absl::Status Reserve(int64_t size) const;
  absl::Status EnsureOpen();

  std::string target_;
  bool is_in_place_ = false;
  std::mutex opening_;
  std::unique_ptr<HiddenName> hidden_;
  std::unique_ptr<File> file_;
};

// Returns the directory that holds `path`.
std::string DirectoryOf(const std::string& path);

}  // namespace quantd
