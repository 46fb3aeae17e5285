#pragma once

#include <atomic>
#include <cstdint>

#include "absl/time/time.h"
#include "base/math.h"

namespace quantd::oip {

// What gRPC is likely to have buffered of a queued call, whose size is unknown until it is read. If
// each stood for a full stream buffer, a burst of small calls would not fit in the queue. So one
// does only once it has had time to fill that, or while large calls are about. Thread-safe.
class UnreadEstimate {
 public:
  void NoteMessage(int64_t bytes, absl::Duration now) {
    if (bytes > kSmallBytes) wary_until_second_ = absl::ToInt64Seconds(now + kWaryTime);
  }

  int64_t Bytes(absl::Duration age, absl::Duration now) const {
    const bool is_wary = absl::ToInt64Seconds(now) < wary_until_second_;
    return is_wary || age >= kTimeToFill ? kFullBytes : kSmallBytes;
  }

 private:
  static constexpr int64_t kSmallBytes = kMiB;
  // More than for Run, because large messages widen a connection's flow control window.
  static constexpr int64_t kFullBytes = 32 * kMiB;
  static constexpr absl::Duration kTimeToFill = absl::Milliseconds(50);
  static constexpr absl::Duration kWaryTime = absl::Seconds(10);

  std::atomic<int64_t> wary_until_second_ = INT64_MIN;
};

}  // namespace quantd::oip
