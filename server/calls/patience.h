#pragma once

#include <algorithm>
#include <cstdint>

#include "absl/time/time.h"

namespace quantd {

// How much longer a caller may keep the server waiting. Waiting spends it, and bytes earn it back,
// so it runs out for a caller that stalls for `timeout`, or that stays below `bytes_per_second`.
class Patience {
 public:
  Patience(absl::Duration timeout, int64_t bytes_per_second)
      : timeout_(timeout), bytes_per_second_(bytes_per_second), left_(timeout) {}

  void Earn(int64_t bytes) { bytes_ += bytes; }

  // Returns whether any is left.
  bool Spend(absl::Duration waited) {
    const absl::Duration earned = absl::Seconds(bytes_) / bytes_per_second_;
    left_ = std::min(left_ + earned - waited, timeout_);
    bytes_ = 0;
    return left_ > absl::ZeroDuration();
  }

  void Renew() { left_ = timeout_; }

 private:
  const absl::Duration timeout_;
  const int64_t bytes_per_second_;
  absl::Duration left_;
  int64_t bytes_ = 0;
};

}  // namespace quantd
