#pragma once

#include <atomic>
#include <cstdint>

#include "absl/functional/function_ref.h"
#include "device/worker_pool.h"

namespace quantd::cpu {

// Lets one long unit of work use every thread of the pool that it runs on.
class Team {
 public:
  // `abandoned` may be null.
  Team(WorkerPool& workers, const std::atomic<bool>* abandoned)
      : workers_(workers), abandoned_(abandoned) {}

  int size() const { return workers_.size(); }
  bool is_abandoned() const { return abandoned_ != nullptr && *abandoned_; }

  // Calls `run` for each index below `count`, on this thread and on any that are free. Once the
  // work is abandoned, it skips the rest.
  void ForEach(int64_t count, absl::FunctionRef<void(int64_t)> run) const;

 private:
  WorkerPool& workers_;
  const std::atomic<bool>* abandoned_;
};

}  // namespace quantd::cpu
