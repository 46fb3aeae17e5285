#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "absl/status/statusor.h"
#include "base/descriptor.h"
#include "runtime/memory_budget.h"
#include "tensor/buffer.h"
#include "transport/region.h"

namespace quantd {

// The memory that callers on this host share with the server. Thread-safe.
class Regions {
 public:
  // Regions count against `budget`, and may take half of it, since they stay while idle.
  explicit Regions(MemoryBudget& budget) : budget_(budget) {}

  // Checks and maps a caller's memory, and returns its unguessable handle.
  absl::StatusOr<std::string> Add(const Descriptor& memory);
  // The region stays mapped and counted while a slab refers to it.
  void Remove(const std::string& handle);

  // Returns the bytes of a range, which its owner may change at any time.
  absl::StatusOr<Buffer> Resolve(const SharedRange& range) const;

 private:
  MemoryBudget& budget_;
  mutable std::mutex mutex_;
  std::map<std::string, Buffer> regions_;
  int64_t total_bytes_ = 0;
};

}  // namespace quantd
