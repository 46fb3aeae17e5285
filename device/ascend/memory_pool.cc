#include "device/ascend/memory_pool.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "base/math.h"
#include "base/status_macros.h"

namespace quantd::ascend {
namespace {

constexpr int64_t kMostIdleBytes = 256 * kMiB;

// Four sizes to each doubling, so that blocks are met again and waste at most a quarter.
int64_t BlockSize(int64_t size) {
  const auto step = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(size)) / 4);
  return RoundUp(size, std::max(step, 16 * kKiB));
}

}  // namespace

absl::StatusOr<MemoryPool::Block> MemoryPool::Take(int64_t size) {
  size = BlockSize(size);
  {
    const std::lock_guard lock(mutex_);
    if (const auto found = idle_.lower_bound(size);
        found != idle_.end() && found->first <= 2 * size) {
      const auto [found_size, address] = *found;
      idle_.erase(found);
      idle_bytes_ -= found_size;
      return Block(address, {this, found_size});
    }
  }
  void* address = nullptr;
  absl::Status status = allocator_.allocate(&address, size);
  if (absl::IsResourceExhausted(status)) {
    ReleaseIdle();
    status = allocator_.allocate(&address, size);
  }
  QUANTD_RETURN_IF_ERROR(status);
  held_bytes_ += size;
  return Block(static_cast<uint8_t*>(address), {this, size});
}

void MemoryPool::ReleaseIdle() {
  std::unique_lock lock(mutex_);
  const auto idle = std::exchange(idle_, {});
  idle_bytes_ = 0;
  lock.unlock();
  for (const auto& [size, address] : idle) {
    allocator_.free(address);
    held_bytes_ -= size;
  }
}

void MemoryPool::Return(uint8_t* address, int64_t size) {
  std::unique_lock lock(mutex_);
  idle_.emplace(size, address);
  idle_bytes_ += size;
  if (idle_bytes_ <= kMostIdleBytes) return;
  lock.unlock();
  ReleaseIdle();
}

}  // namespace quantd::ascend
