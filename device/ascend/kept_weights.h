#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>

namespace quantd::ascend {

// A block of device memory that holds a weight. It goes back to its pool with the last copy.
using Weight = std::shared_ptr<uint8_t>;

// The weights that stay on one NPU from one slab of a launch to the next. Thread-safe. Any call may
// free device memory, so its thread needs the device's context.
class KeptWeights {
 public:
  // Stands for a launch, and expires when that has ended.
  using Owner = std::weak_ptr<const void>;

  // Null if the owner has none yet. It also drops the weights of expired owners, since a launch
  // ends on a thread that must not wait for CANN.
  Weight Find(const Owner& owner) {
    const std::lock_guard lock(mutex_);
    std::erase_if(weights_, [](const auto& entry) { return entry.first.expired(); });
    const auto found = weights_.find(owner);
    return found != weights_.end() ? found->second : nullptr;
  }

  // Its upload must have finished, since any stream may now read it.
  void Keep(const Owner& owner, const Weight& weight) {
    const std::lock_guard lock(mutex_);
    weights_.try_emplace(owner, weight);
  }

  void Clear() {
    const std::lock_guard lock(mutex_);
    weights_.clear();
  }

 private:
  std::mutex mutex_;
  std::map<Owner, Weight, std::owner_less<>> weights_;
};

}  // namespace quantd::ascend
