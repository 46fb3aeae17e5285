#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>

#include "device/launch.h"
#include "device/slab.h"

namespace quantd::cpu {

// Decides where and how the slabs of one launch are computed. No result depends on it. Thread-safe.
class SlabPolicy {
 public:
  SlabPolicy(const Launch& launch, int threads);

  // Whether the thread that submits a slab should compute it, and not the device's threads.
  bool RunsInline(const Slab& slab) const;
  // Takes how long that took. The estimates miss rare slow cases, and the caller has other work.
  void NoteInlineTime(std::chrono::nanoseconds time);

  // How much of a slab one of the device's threads takes at a time.
  int64_t PartBytes(const Slab& slab) const;

  bool BypassesCache(const Slab& slab) const;

 private:
  const int64_t units_;
  const int64_t unit_bytes_;
  const int64_t unit_work_;
  const int threads_;
  std::atomic<bool> is_slow_ = false;
};

}  // namespace quantd::cpu
