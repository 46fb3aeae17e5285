#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "absl/status/status.h"

namespace quantd {

// Is told how far long work has come, from several threads at once. An error stops the work.
using Progress = std::function<absl::Status(int64_t done_bytes, int64_t total_bytes)>;

struct Task {
  int64_t bytes = 0;  // Its share of the progress.
  std::function<absl::Status()> run;
};

// Runs several tasks at a time, starting them in order. After a failure it starts no more, and
// returns the error of the earliest task that failed.
absl::Status RunTasks(const std::vector<Task>& tasks, const Progress& progress);

}  // namespace quantd
