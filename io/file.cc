#include "io/file.h"

#include <fcntl.h>
#include <sys/uio.h>
#include <unistd.h>

#include <cerrno>
#include <climits>
#include <cstdlib>
#include <system_error>
#include <utility>
#include <vector>

#include "base/errors.h"
#include "base/status_macros.h"
#include "base/text.h"

namespace quantd {
namespace {

absl::Status ChangedError(absl::string_view path) {
  return Invalid("%s changed while it was being read; run again once nothing is writing to it",
                 Quote(path));
}

absl::StatusCode CodeOf(int error) {
  switch (error) {
    case EACCES:
    case EISDIR:
    case ELOOP:
    case ENAMETOOLONG:
    case ENOENT:
    case ENOTDIR:
    case ENXIO:
    case EPERM:
    case EROFS:
      return absl::StatusCode::kInvalidArgument;
    case EDQUOT:
    case EFBIG:
    case ENOSPC:
      return absl::StatusCode::kResourceExhausted;
    default:
      return absl::StatusCode::kInternal;
  }
}

}  // namespace

absl::Status FileError(absl::string_view verb, absl::string_view path) {
  const int error = errno;
  return {CodeOf(error), absl::StrFormat("cannot %s %s: %s", verb, Quote(path),
                                         std::generic_category().message(error))};
}

absl::StatusOr<std::shared_ptr<const File>> File::OpenForReading(const std::string& path) {
  // Without O_NONBLOCK, opening a pipe would wait for a writer.
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) return FileError("open", path);
  auto file = std::make_shared<const File>(descriptor, path);
  if (file->opened_.st_mode == 0) return FileError("read", path);
  if (S_ISDIR(file->opened_.st_mode)) {
    return Invalid("%s is a directory; name a .safetensors or .npy file in it", Quote(path));
  }
  if (!S_ISREG(file->opened_.st_mode)) {
    return Invalid("%s is a pipe or a device; save its bytes to a file first", Quote(path));
  }
  return file;
}

absl::StatusOr<std::shared_ptr<const File>> File::CreateScratch(const std::string& directory) {
  std::string path = directory + "/.quantctl-scratch-XXXXXX";
  const int descriptor = mkostemp(path.data(), O_CLOEXEC);
  if (descriptor < 0) return FileError("create a scratch file in", directory);
  unlink(path.c_str());
  return std::make_shared<const File>(descriptor, std::move(path));
}

File::File(int descriptor, std::string path) : descriptor_(descriptor), path_(std::move(path)) {
  fstat(descriptor_.get(), &opened_);
}

std::shared_ptr<const File> File::Closed() const {
  return std::shared_ptr<const File>(new File(path_, opened_));
}

absl::Status File::ReadRuns(int64_t offset, int64_t size, int64_t stride, int64_t count,
                            void* destination) const {
  if (!descriptor_) {
    QUANTD_ASSIGN_OR_RETURN(const auto reopened, OpenForReading(path_));
    QUANTD_RETURN_IF_ERROR(CheckSameAs(reopened->opened_));
    return reopened->ReadRuns(offset, size, stride, count, destination);
  }
  if (size == stride) return ReadAt(offset, size * count, destination);
  for (int64_t run = 0; run < count; ++run) {
    QUANTD_RETURN_IF_ERROR(
        ReadAt(offset + run * stride, size, static_cast<char*>(destination) + run * size));
  }
  return absl::OkStatus();
}

absl::Status File::ReadAt(int64_t offset, int64_t size, void* destination) const {
  if (!descriptor_) return ReadRuns(offset, size, size, 1, destination);
  for (int64_t done = 0; done < size;) {
    const ssize_t count = pread(descriptor_.get(), static_cast<char*>(destination) + done,
                                size - done, offset + done);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) return FileError("read", path_);
    if (count == 0) return ChangedError(path_);
    done += count;
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> File::ReadText(int64_t offset, int64_t size) const {
  std::string text(size, '\0');
  QUANTD_RETURN_IF_ERROR(ReadAt(offset, size, text.data()));
  return text;
}

absl::Status File::WriteAt(int64_t offset, const absl::Cord& bytes) const {
  std::vector<iovec> pieces;
  for (absl::Cord rest = bytes; !rest.empty(); pieces.clear()) {
    for (const absl::string_view piece : rest.Chunks()) {
      pieces.push_back({const_cast<char*>(piece.data()), piece.size()});
      if (pieces.size() == IOV_MAX) break;
    }
    const ssize_t count = pwritev(descriptor_.get(), pieces.data(), pieces.size(), offset);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) return FileError("write", path_);
    rest.RemovePrefix(count);
    offset += count;
  }
  return absl::OkStatus();
}

bool File::IsAt(const std::string& path) const {
  struct stat other = {};
  return stat(path.c_str(), &other) == 0 && other.st_dev == opened_.st_dev &&
         other.st_ino == opened_.st_ino;
}

absl::Status File::CheckUnchanged() const {
  struct stat now = {};
  if ((descriptor_ ? fstat(descriptor_.get(), &now) : stat(path_.c_str(), &now)) != 0)
    return FileError("read", path_);
  return CheckSameAs(now);
}

absl::Status File::CheckSameAs(const struct stat& now) const {
  const bool same = now.st_ino == opened_.st_ino && now.st_size == opened_.st_size &&
                    now.st_mtim.tv_sec == opened_.st_mtim.tv_sec &&
                    now.st_mtim.tv_nsec == opened_.st_mtim.tv_nsec;
  return same ? absl::OkStatus() : ChangedError(path_);
}

}  // namespace quantd
