#include "runtime/engine.h"

#include "base/status_macros.h"

namespace quantd {

Engine::Engine(Devices devices, const EngineOptions& options, Registry registry)
    : registry_(std::move(registry)),
      window_(options.window),
      budget_(options.memory_budget),
      pool_(std::move(devices), options.pool) {}

absl::StatusOr<std::unique_ptr<Job>> Engine::Start(const Request& request, JobOptions options) {
  QUANTD_ASSIGN_OR_RETURN(PlannedRequest planned, registry_.PlanRequest(request));
  return Start(request, std::move(planned), std::move(options));
}

absl::StatusOr<std::unique_ptr<Job>> Engine::Start(const Request& request, PlannedRequest planned,
                                                   JobOptions options) {
  return Job::Admit(request, std::move(planned), window_, pool_, budget_, std::move(options));
}

}  // namespace quantd
