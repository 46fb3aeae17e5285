#include "checkpoint/checkpoint.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <functional>
#include <future>
#include <mutex>

#include "absl/cleanup/cleanup.h"
#include "bindings/module.h"

namespace quantd::bindings {
namespace {

constexpr std::chrono::milliseconds kReportingInterval(50);

template <class Work>
auto WithoutGil(Work work) {
  const ReleasedGil released;
  return work();
}

// Carries progress from the writer's threads to Python's.
class Relay {
 public:
  struct State {
    int64_t done = 0;
    int64_t total = 0;
    bool has_ended = false;
  };

  // The last report waits to be heard, so that the caller can still stop the model's publication.
  absl::Status Report(int64_t done, int64_t total) {
    std::unique_lock lock(mutex_);
    state_ = {std::max(state_.done, done), total};
    if (done == total) {
      changed_.notify_all();
      changed_.wait(lock, [&] { return heard_ == total || is_abandoned_; });
    }
    return is_abandoned_ ? absl::CancelledError("interrupted") : absl::OkStatus();
  }

  void End() { Set(state_.has_ended, true); }
  void Abandon() { Set(is_abandoned_, true); }

  // Waits for the next report that is due, now that `heard` bytes have been passed on.
  State Next(int64_t heard) {
    Set(heard_, heard);
    std::unique_lock lock(mutex_);
    changed_.wait_for(lock, kReportingInterval, [&] {
      return state_.has_ended || (state_.done > heard && state_.done == state_.total);
    });
    return state_;
  }

 private:
  template <class T>
  void Set(T& member, T value) {
    const std::lock_guard lock(mutex_);
    member = value;
    changed_.notify_all();
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  State state_;
  int64_t heard_ = 0;
  bool is_abandoned_ = false;
};

// Writes on another thread, so that this one can run Python's signal handlers and `progress`. An
// exception from either abandons the checkpoint.
CheckpointSummary Write(Checkpoint& checkpoint, const nb::callable& progress) {
  const Operators operators(ExecutorOfProcess(), "");
  Relay relay;
  auto written = std::async(std::launch::async, [&] {
    const absl::Cleanup end = [&] { relay.End(); };
    return checkpoint.Write(operators, std::bind_front(&Relay::Report, &relay));
  });
  try {
    for (int64_t heard = 0;;) {
      const Relay::State state = WithoutGil([&] { return relay.Next(heard); });
      if (state.has_ended) break;
      if (PyErr_CheckSignals() != 0) throw nb::python_error();
      if (state.done > heard) progress(state.done, state.total);
      heard = state.done;
    }
  } catch (const nb::python_error&) {
    WithoutGil([&] {
      relay.Abandon();
      checkpoint.Abandon();
      written.wait();
    });
    throw;
  }
  return ValueOrRaise(written.get());
}

// Returns the summary as JSON.
std::string Quantize(const nb::bytes& source, const nb::bytes& destination, std::string scheme,
                     std::string layout, std::optional<int64_t> group_size,
                     std::vector<std::string> set, std::vector<std::string> loaders,
                     std::vector<std::string> ignore, bool overwrite, bool dry_run,
                     const nb::callable& progress) {
  const CheckpointRequest request = {.source = {source.c_str(), source.size()},
                                     .destination = {destination.c_str(), destination.size()},
                                     .scheme = std::move(scheme),
                                     .layout = std::move(layout),
                                     .group_size = group_size,
                                     .set = std::move(set),
                                     .loaders = std::move(loaders),
                                     .ignore = std::move(ignore),
                                     .overwrite = overwrite};
  const auto checkpoint = ValueOrRaise(WithoutGil([&] { return Checkpoint::Plan(request); }));
  const CheckpointSummary summary =
      dry_run ? ValueOrRaise(checkpoint->DryRun()) : Write(*checkpoint, progress);
  return summary.ToJson().text();
}

}  // namespace

void DefineCheckpoint(nb::module_& module) { module.def("checkpoint", &Quantize); }

}  // namespace quantd::bindings
