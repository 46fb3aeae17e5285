#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "client/cli/progress_bar.h"

namespace quantd::cli {

struct Task {
  int64_t bytes = 0;  // Its share of the progress bar.
  std::function<absl::Status()> run;
};

// Runs several tasks at a time, starting them in order. After a failure it starts no more, and
// returns the error of the earliest task that failed.
absl::Status RunTasks(const std::vector<Task>& tasks, absl::string_view label,
                      ProgressBar& progress);

}  // namespace quantd::cli
