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

  // Who computes a slab: the thread that submits it, the device's threads, or both.
  enum class Crew : uint8_t { kCaller, kWorkers, kBoth };
  Crew CrewFor(const Slab& slab) const;
  // Takes how long a slab took the caller alone. The estimates miss some slow kinds of launch, and
  // the caller has other work.
  void NoteCallersTime(std::chrono::nanoseconds time);

  // How much of a slab one of the device's threads takes at a time.
  int64_t PartBytes(const Slab& slab) const;

  bool BypassesCache(const Slab& slab) const;

 private:
  const int64_t units_;
  const int64_t unit_bytes_;
  const int64_t unit_work_;
  const int threads_;
  const bool is_long_;
  // By how much the caller has been quicker than it must be, over all its slabs.
  std::atomic<int64_t> spare_nanoseconds_ = 0;
};

}  // namespace quantd::cpu
