#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/executor.h"

namespace quantd {

class Engine;

struct RuntimeOptions {
  static constexpr int kMostThreads = 4096;

  // Starts only the kind of device that Call::device names, or every kind if that is empty.
  static RuntimeOptions ForPin(const std::string& pin) {
    return {.devices = {pin.empty() ? "auto" : pin.substr(0, pin.find(':'))}};
  }

  // Kinds of device ("cpu", "cuda", "ascend"), or "auto" for every one found.
  std::vector<std::string> devices = {"auto"};
  // The CPU device's threads. 0 means one for each core that the process may use.
  int threads = 0;
  // What all calls may hold at once. 0 means half of the memory that the process may use.
  int64_t memory_budget = 0;
};

// Opens the devices, and admits each accelerator by its self-test, which can take seconds.
absl::StatusOr<std::unique_ptr<Engine>> OpenEngine(const RuntimeOptions& options);

// The executor that computes in the caller's process. Copies share the devices. Once a call has
// returned, nothing reads its inputs any more.
class LocalExecutor final : public Executor {
 public:
  static absl::StatusOr<LocalExecutor> Open(const RuntimeOptions& options = {});
  explicit LocalExecutor(std::shared_ptr<Engine> engine) : engine_(std::move(engine)) {}

  using Executor::Run;
  absl::StatusOr<RunSummary> Run(const Call& call, OutputSink& sink) const override;
  absl::StatusOr<std::vector<NamedSpec>> Infer(const Call& call) const override;

  Engine& engine() const { return *engine_; }

 private:
  std::shared_ptr<Engine> engine_;
};

}  // namespace quantd
