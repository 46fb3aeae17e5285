#pragma once

#include <cstdint>
#include <memory>
#include <utility>

#include "absl/status/statusor.h"
#include "base/process_limits.h"
#include "ops/registry.h"
#include "runtime/job.h"
#include "runtime/memory_budget.h"
#include "runtime/pool/pool.h"

namespace quantd {

struct EngineOptions {
  // The other half is for the transport's buffers, the allocator and devices' runtimes.
  int64_t memory_budget = MemoryLimit() / 2;
  Window window;
  PoolOptions pool;
};

// What serves requests, in a server or in any other process: operators, devices and the memory that
// they share. Thread-safe, and must outlive its jobs.
class Engine {
 public:
  explicit Engine(Devices devices, const EngineOptions& options = {},
                  Registry registry = Registry::Builtin());

  const Registry& registry() const { return registry_; }
  MemoryBudget& budget() { return budget_; }
  DevicePool& pool() { return pool_; }

  // Checks a request, and admits or queues it. Nothing is allocated for one that fails.
  absl::StatusOr<std::unique_ptr<Job>> Start(const Request& request, JobOptions options);
  // The same, for a request that the registry has planned.
  absl::StatusOr<std::unique_ptr<Job>> Start(const Request& request, PlannedRequest planned,
                                             JobOptions options);

 private:
  const Registry registry_;
  const Window window_;
  MemoryBudget budget_;
  DevicePool pool_;  // Last, because its threads hold reservations.
};

}  // namespace quantd
