#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "absl/status/status.h"

namespace quantd {

// Is told how far long work has come, from several threads at once. An error stops the work.
using Progress = std::function<absl::Status(int64_t done_bytes, int64_t total_bytes)>;

// What one task reads: much against the cost of a call, and little against the processor's cache.
inline constexpr int64_t kTaskElements = int64_t{2} << 20;

struct Task {
  int64_t bytes = 0;  // Its share of the progress.
  std::function<absl::Status()> run;
};

// Runs several tasks at a time, starting them in order. After a failure it starts no more, and
// returns the error of the earliest task that failed.
absl::Status RunTasks(const std::vector<Task>& tasks, const Progress& progress);

}  // namespace quantd
