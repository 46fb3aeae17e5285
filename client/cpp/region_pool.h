#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "base/descriptor.h"
#include "base/math.h"
#include "tensor/buffer.h"

namespace quantd {

// Memory that a server has mapped too, for as long as `registration` is open.
struct Region {
  // Fails if the server at `address`, which is unix:PATH, takes no region from this process.
  static absl::StatusOr<std::unique_ptr<Region>> Register(const std::string& address, int64_t size);

  Buffer memory;
  std::string handle;
  Descriptor registration;
};

// Keeps regions between calls, because a new one's page faults cost more than a call. Thread-safe.
class RegionPool {
 public:
  static constexpr int64_t kRegionBytes = 36 * kMiB;

  explicit RegionPool(std::string address) : address_(std::move(address)) {}

  // Null if the server takes no region now.
  std::unique_ptr<Region> Take();
  // Only after a call that succeeded: after any other, the server may still be writing to it.
  void Return(std::unique_ptr<Region> region);
  // Gives the idle regions back to the server's budget.
  void Clear();

 private:
  const std::string address_;
  std::mutex mutex_;
  std::vector<std::unique_ptr<Region>> idle_;
};

}  // namespace quantd
