#include "client/cpp/region_pool.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include <cerrno>
#include <utility>

#include "base/status_macros.h"
#include "base/text.h"
#include "transport/region.h"

namespace quantd {
namespace {

constexpr size_t kMostIdleRegions = 8;
// A server that is slower than this to answer is better reached by its stream.
constexpr timeval kRegistrationTimeout = {.tv_sec = 5};

// The server sends nothing after the handle, so any event is its hang-up.
bool IsRegistered(const Region& region) {
  pollfd event = {region.registration.get(), POLLIN};
  return poll(&event, 1, 0) == 0;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Region>> Region::Register(const std::string& address, int64_t size) {
  QUANTD_ASSIGN_OR_RETURN(const sockaddr_un companion, CompanionOf(address));
  Descriptor connection(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0));
  for (const int option : {SO_SNDTIMEO, SO_RCVTIMEO}) {
    setsockopt(connection.get(), SOL_SOCKET, option, &kRegistrationTimeout, sizeof(timeval));
  }
  if (connect(connection.get(), reinterpret_cast<const sockaddr*>(&companion), sizeof(companion)) !=
      0) {
    return absl::ErrnoToStatus(errno, "cannot reach " + Quote(companion.sun_path));
  }
  const Descriptor memory(memfd_create("quantd", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  // Sealed, it cannot be shrunk under either side.
  if (ftruncate(memory.get(), size) != 0 || fcntl(memory.get(), F_ADD_SEALS, F_SEAL_SHRINK) != 0) {
    return absl::ErrnoToStatus(errno, "cannot create a region");
  }
  QUANTD_ASSIGN_OR_RETURN(Buffer mapping, MapRegion(memory, size));
  QUANTD_RETURN_IF_ERROR(SendDescriptor(connection, memory));

  std::string answer(kKiB, 0);
  answer.resize(std::max<ssize_t>(recv(connection.get(), answer.data(), answer.size(), 0), 1));
  if (answer[0] != kRegionAccepted)
    return absl::UnavailableError("the server refused: " + Printable(answer.substr(1)));
  return std::make_unique<Region>(std::move(mapping), answer.substr(1), std::move(connection));
}

std::unique_ptr<Region> RegionPool::Take() {
  {
    const std::lock_guard lock(mutex_);
    while (!idle_.empty()) {
      std::unique_ptr<Region> region = std::move(idle_.back());
      idle_.pop_back();
      if (IsRegistered(*region)) return region;
    }
  }
  return Region::Register(address_, kRegionBytes).value_or(nullptr);
}

void RegionPool::Return(std::unique_ptr<Region> region) {
  const std::lock_guard lock(mutex_);
  if (idle_.size() < kMostIdleRegions) idle_.push_back(std::move(region));
}

void RegionPool::Clear() {
  const std::lock_guard lock(mutex_);
  idle_.clear();
}

}  // namespace quantd
