#include "device/cpu/team.h"

#include <algorithm>
#include <latch>
#include <memory>

namespace quantd::cpu {

void Team::ForEach(int64_t count, absl::FunctionRef<void(int64_t)> run) const {
  // A helper may start after this call has returned. It then finds no index, and uses only this.
  struct Progress {
    explicit Progress(int64_t count) : unfinished(count) {}
    std::atomic<int64_t> next = 0;
    std::latch unfinished;
  };
  const auto progress = std::make_shared<Progress>(count);
  const auto take_indices = [this, progress, count, run](int /*worker*/) {
    for (int64_t i = progress->next++; i < count; i = progress->next++) {
      if (!is_abandoned()) run(i);
      progress->unfinished.count_down();
    }
  };
  for (int64_t i = 1; i < std::min<int64_t>(count, workers_.size()); ++i)
    workers_.Schedule(take_indices);
  take_indices(0);
  progress->unfinished.wait();
}

}  // namespace quantd::cpu
