#include "server/shared_memory/regions.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include <cerrno>

#include "base/errors.h"
#include "base/status_macros.h"
#include "base/text.h"

namespace quantd {
namespace {

// Touching a mapping kills the process if its file has shrunk, or if it needs a huge page that the
// system lacks. So only ordinary memory that is sealed against shrinking will do.
absl::StatusOr<int64_t> SafeSize(const Descriptor& memory) {
  const int seals = fcntl(memory.get(), F_GET_SEALS);
  struct statfs system = {};
  struct stat file = {};
  if (seals < 0 || (seals & F_SEAL_SHRINK) == 0 || fstatfs(memory.get(), &system) != 0 ||
      system.f_type != TMPFS_MAGIC || fstat(memory.get(), &file) != 0 || file.st_size == 0) {
    return Invalid(
        "the descriptor is no region; send a memfd that is not empty, with F_SEAL_SHRINK");
  }
  return file.st_size;
}

}  // namespace

absl::StatusOr<std::string> Regions::Add(const Descriptor& memory) {
  QUANTD_ASSIGN_OR_RETURN(const int64_t size, SafeSize(memory));
  std::string handle(kRegionHandleBytes, 0);
  if (getentropy(handle.data(), handle.size()) != 0)
    return absl::ErrnoToStatus(errno, "getentropy");

  struct Region {
    explicit Region(MemoryBudget& budget) : reservation(budget) {}
    Reservation reservation;
    Buffer mapping;
  };
  const auto region = std::make_shared<Region>(budget_);
  QUANTD_RETURN_IF_ERROR(WithContext("the region", region->reservation.Acquire(size, 0, nullptr)));
  QUANTD_ASSIGN_OR_RETURN(region->mapping, MapRegion(memory, size));

  const std::lock_guard lock(mutex_);
  if (size > budget_.total_bytes() / 2 - total_bytes_) {
    return absl::ResourceExhaustedError(
        absl::StrFormat("the region is %s, but all regions together may take %s, half of the "
                        "server's budget; free some",
                        FormatBytes(size), FormatBytes(budget_.total_bytes() / 2)));
  }
  total_bytes_ += size;
  regions_[handle] = Buffer({region, region->mapping.data()}, size);
  return handle;
}

void Regions::Remove(const std::string& handle) {
  // Freed after the lock is, because returning memory wakes calls that wait for it.
  decltype(regions_)::node_type removed;
  const std::lock_guard lock(mutex_);
  removed = regions_.extract(handle);
  if (removed) total_bytes_ -= removed.mapped().size();
}

absl::StatusOr<Buffer> Regions::Resolve(const SharedRange& range) const {
  const std::lock_guard lock(mutex_);
  const auto region = regions_.find(range.region);
  if (region == regions_.end()) {
    // Most likely the server has restarted, and a new region will work.
    return absl::UnavailableError(
        "the region is not registered with this server; register it again");
  }
  const int64_t size = region->second.size();
  if (range.offset < 0 || range.size < 0 || range.offset > size ||
      range.size > size - range.offset) {
    return Invalid("a range has offset %d and size %d, but its region has %d bytes; stay within it",
                   range.offset, range.size, size);
  }
  return region->second.Slice(range.offset, range.size);
}

}  // namespace quantd
