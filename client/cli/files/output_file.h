#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/cord.h"
#include "client/cli/files/file.h"

namespace quantd::cli {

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

  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile();

  // Thread-safe.
  absl::Status WriteAt(int64_t offset, const absl::Cord& bytes) const;

  // Flushes the bytes to the disk, and gives them their name.
  absl::Status Commit();

 private:
  class HiddenName;

  OutputFile();

  std::string target_;
  std::unique_ptr<HiddenName> hidden_;
  std::unique_ptr<File> file_;
};

// Returns the directory that holds `path`.
std::string DirectoryOf(const std::string& path);

}  // namespace quantd::cli
