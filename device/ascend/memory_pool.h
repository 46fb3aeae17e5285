#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>

#include "absl/status/statusor.h"

namespace quantd::ascend {

// Keeps blocks of memory for the next slab, since CANN allocates slowly. Thread-safe. Every thread
// that uses the pool or drops a block needs the device's context.
class MemoryPool {
 public:
  struct Allocator {
    std::function<absl::Status(void** address, size_t size)> allocate;
    std::function<void(void* address)> free;
  };

  struct Returner {
    void operator()(uint8_t* address) const { pool->Return(address, size); }

    MemoryPool* pool = nullptr;
    int64_t size = 0;
  };
  // Goes back to the pool when dropped. Nothing that is queued on the device may use it by then.
  using Block = std::unique_ptr<uint8_t, Returner>;

  explicit MemoryPool(Allocator allocator) : allocator_(std::move(allocator)) {}
  ~MemoryPool() { ReleaseIdle(); }

  // Returns at least `size` bytes. If there is no room, it frees the idle blocks and tries again.
  absl::StatusOr<Block> Take(int64_t size);
  void ReleaseIdle();

  // In use or idle.
  int64_t held_bytes() const { return held_bytes_; }

 private:
  void Return(uint8_t* address, int64_t size);

  const Allocator allocator_;
  std::atomic<int64_t> held_bytes_ = 0;
  std::mutex mutex_;
  std::multimap<int64_t, uint8_t*> idle_;  // By size.
  int64_t idle_bytes_ = 0;
};

}  // namespace quantd::ascend
