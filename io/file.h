#pragma once

#include <sys/stat.h>

#include <cstdint>
#include <memory>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/cord.h"
#include "absl/strings/string_view.h"
#include "base/descriptor.h"

namespace quantd {

// An open regular file, read and written by position. Thread-safe. It is never mapped, because a
// mapped file that shrinks kills the process.
class File {
 public:
  static absl::StatusOr<std::shared_ptr<const File>> OpenForReading(const std::string& path);
  // Returns a file that has no name, and so vanishes however the process ends.
  static absl::StatusOr<std::shared_ptr<const File>> CreateScratch(const std::string& directory);

  // Takes over `descriptor`. `path` is what messages call the file.
  File(int descriptor, std::string path);

  // The same file, but opened anew for each read: a model may have more shards than a process has
  // descriptors. A read fails if the path no longer leads to the file as it was.
  std::shared_ptr<const File> Closed() const;

  int descriptor() const { return descriptor_.get(); }
  const std::string& path() const { return path_; }
  // The size when it was opened.
  int64_t size() const { return opened_.st_size; }

  // Reads exactly `size` bytes.
  absl::Status ReadAt(int64_t offset, int64_t size, void* destination) const;
  // Reads `count` runs of `size` bytes, whose starts are `stride` apart, one after the other.
  absl::Status ReadRuns(int64_t offset, int64_t size, int64_t stride, int64_t count,
                        void* destination) const;
  absl::StatusOr<std::string> ReadText(int64_t offset, int64_t size) const;
  absl::Status WriteAt(int64_t offset, const absl::Cord& bytes) const;

  // Whether `path` leads to this file, through any kind of link.
  bool IsAt(const std::string& path) const;
  // Fails if the file has been written since it was opened: what was read may mix two versions.
  absl::Status CheckUnchanged() const;

 private:
  File(std::string path, const struct stat& opened) : path_(std::move(path)), opened_(opened) {}

  absl::Status CheckSameAs(const struct stat& now) const;

  Descriptor descriptor_;
  std::string path_;
  struct stat opened_ = {};
};

// Returns "cannot VERB 'path': reason" for errno. A fault in the path is an invalid argument, and a
// fault of the machine, such as a full disk, is not.
absl::Status FileError(absl::string_view verb, absl::string_view path);

}  // namespace quantd
