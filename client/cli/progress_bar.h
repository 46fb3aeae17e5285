#pragma once

#include <cstdint>
#include <mutex>
#include <string>

#include "absl/strings/string_view.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "checkpoint/tasks.h"
#include "client/cli/console.h"

namespace quantd::cli {

// Shows how far long work has come, on a terminal only. Short work never sees it. Thread-safe.
class ProgressBar {
 public:
  explicit ProgressBar(const Console& console, absl::Time now = absl::Now());
  ~ProgressBar() { Erase(); }

  void Update(absl::string_view label, int64_t done_bytes, int64_t total_bytes,
              absl::Time now = absl::Now());

  // Updates the bar. `label` and the bar outlive the result.
  Progress Showing(absl::string_view label) {
    return [this, label](int64_t done_bytes, int64_t total_bytes) {
      Update(label, done_bytes, total_bytes);
      return absl::OkStatus();
    };
  }

  // Clears the line for other text. A later Update draws the bar again.
  void Erase();

 private:
  const Console& console_;
  std::mutex mutex_;
  absl::Time next_draw_;
  size_t drawn_columns_ = 0;
};

}  // namespace quantd::cli
