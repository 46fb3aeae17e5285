#include "device/cpu/slab_policy.h"

#include <algorithm>

#include "base/math.h"

namespace quantd::cpu {
namespace {

// Work is counted in the bytes that an elementwise kernel would move meanwhile, about 50 in a
// nanosecond.
constexpr int64_t kMultiplyAddsPerByte = 5;
// This much is quicker to compute than to hand to a thread.
constexpr int64_t kTrivialWork = 192 * kKiB;
// This much is done by the time that another thread has woken.
constexpr int64_t kShortWork = 2 * kMiB;
// The most that a caller is kept from its other work, if no thread comes to help.
constexpr int64_t kLongestHelpedWork = 32 * kMiB;
constexpr std::chrono::microseconds kLongestUsualSlab(300);

// Each part starts with nothing prefetched, so they are as large as keeps every thread busy.
constexpr int64_t kLargestPartBytes = kMiB;
constexpr int64_t kPartsPerThread = 4;
constexpr int64_t kUsualSlabsAtOnce = 8;

// About the last-level cache that a few cores can count on.
constexpr int64_t kCacheBytes = 32 * kMiB;

}  // namespace

SlabPolicy::SlabPolicy(const Launch& launch, int threads)
    : units_(launch.partition.units),
      unit_bytes_(launch.partition.unit_input_bytes() + launch.partition.unit_output_bytes()),
      unit_work_(unit_bytes_ + launch.partition.unit_multiply_adds / kMultiplyAddsPerByte),
      threads_(threads),
      is_long_(launch.partition.is_long) {}

SlabPolicy::Crew SlabPolicy::CrewFor(const Slab& slab) const {
  const auto is_within = [&](int64_t work) { return slab.num_units <= work / unit_work_; };
  if (is_long_) return Crew::kWorkers;
  if (is_within(kTrivialWork)) return Crew::kCaller;
  if (spare_nanoseconds_ < 0) return Crew::kWorkers;
  if (slab.num_units == units_) {
    if (is_within(kShortWork)) return Crew::kCaller;
    return is_within(kLongestHelpedWork) ? Crew::kBoth : Crew::kWorkers;
  }
  // Input in pieces has just come off a socket, unless it was kept for one late reply. It is in
  // this core's cache, and fetching it from there takes another core as long as computing it.
  const bool is_in_cache = !slab.is_flat() && !slab.read_late;
  return is_in_cache && is_within(2 * kShortWork) ? Crew::kCaller : Crew::kWorkers;
}

void SlabPolicy::NoteCallersTime(std::chrono::nanoseconds time) {
  spare_nanoseconds_ += (kLongestUsualSlab - time).count();
}

int64_t SlabPolicy::PartBytes(const Slab& slab) const {
  const int64_t at_once = std::min(units_, kUsualSlabsAtOnce * slab.num_units);
  const int64_t units =
      std::max(CeilDiv(at_once, kPartsPerThread * threads_), kTrivialWork / unit_work_);
  return std::min(units * unit_bytes_, kLargestPartBytes);
}

bool SlabPolicy::BypassesCache(const Slab& slab) const {
  return slab.read_late && units_ > kCacheBytes / unit_bytes_;
}

}  // namespace quantd::cpu
