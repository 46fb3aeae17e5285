#include "checkpoint/checkpoint.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <functional>
#include <future>
#include <memory>
#include <mutex>

#include "absl/cleanup/cleanup.h"
#include "bindings/module.h"
#include "checkpoint/report.h"

namespace quantd::bindings {
namespace {

constexpr std::chrono::milliseconds kReportingInterval(50);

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
CheckpointSummary Write(Checkpoint& checkpoint, const nb::callable& progress,
                        const CalibrationOutcome& calibration = {}) {
  const Operators operators(ExecutorOfProcess(), "");
  Relay relay;
  auto written = std::async(std::launch::async, [&] {
    const absl::Cleanup end = [&] { relay.End(); };
    return checkpoint.Write(operators, std::bind_front(&Relay::Report, &relay), calibration);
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

using Names = std::vector<std::string>;

std::unique_ptr<Checkpoint> Plan(const nb::bytes& source, const nb::bytes& destination,
                                 std::string scheme, std::string layout,
                                 std::optional<int64_t> group_size, Names set, Names loaders,
                                 Names ignore, bool overwrite,
                                 std::optional<CalibrationRequest> calibration) {
  const CheckpointRequest request = {.source = PathOf(source),
                                     .destination = PathOf(destination),
                                     .scheme = std::move(scheme),
                                     .layout = std::move(layout),
                                     .group_size = group_size,
                                     .set = std::move(set),
                                     .loaders = std::move(loaders),
                                     .ignore = std::move(ignore),
                                     .overwrite = overwrite,
                                     .calibration = std::move(calibration)};
  return ValueOrRaise(WithoutGil([&] { return Checkpoint::Plan(request); }));
}

CheckpointSummary DryRun(const Checkpoint& checkpoint) {
  return ValueOrRaise(WithoutGil([&] { return checkpoint.DryRun(); }));
}

// Returns the summary as JSON.
std::string Quantize(const nb::bytes& source, const nb::bytes& destination, std::string scheme,
                     std::string layout, std::optional<int64_t> group_size, Names set,
                     Names loaders, Names ignore, bool overwrite, bool dry_run,
                     const nb::callable& progress) {
  const auto checkpoint =
      Plan(source, destination, std::move(scheme), std::move(layout), group_size, std::move(set),
           std::move(loaders), std::move(ignore), overwrite, std::nullopt);
  return (dry_run ? DryRun(*checkpoint) : Write(*checkpoint, progress)).ToJson().text();
}

// A checkpoint that is planned before Python runs the model, and written afterwards.
class Calibration {
 public:
  Calibration(const nb::bytes& source, const nb::bytes& destination, std::string scheme,
              std::string layout, std::optional<int64_t> group_size, Names set, Names loaders,
              Names ignore, bool overwrite, std::string kv_cache, Names attention)
      : checkpoint_(Plan(source, destination, std::move(scheme), std::move(layout), group_size,
                         std::move(set), std::move(loaders), std::move(ignore), overwrite,
                         CalibrationRequest{std::move(kv_cache), std::move(attention)})),
        dry_run_(DryRun(*checkpoint_)) {}

  std::string Summary() const { return dry_run_.ToJson().text(); }
  std::string Report() const { return CheckpointReport(dry_run_); }
  std::string Layers() const { return checkpoint_->ListLayers().text(); }

  // Returns the summary as JSON, and as text for people.
  std::pair<std::string, std::string> Publish(const std::vector<nb::bytes>& files, std::string card,
                                              const nb::callable& progress) {
    CalibrationOutcome outcome = {.card = std::move(card)};
    for (const nb::bytes& file : files) outcome.files.push_back(PathOf(file));
    const CheckpointSummary summary = Write(*checkpoint_, progress, outcome);
    return {summary.ToJson().text(), CheckpointReport(summary)};
  }

 private:
  std::unique_ptr<Checkpoint> checkpoint_;
  CheckpointSummary dry_run_;
};

}  // namespace

void DefineCheckpoint(nb::module_& module) {
  using nb::literals::operator""_a;
  module.def("checkpoint", &Quantize);
  nb::class_<Calibration>(module, "Calibration")
      .def(nb::init<nb::bytes, nb::bytes, std::string, std::string, std::optional<int64_t>, Names,
                    Names, Names, bool, std::string, Names>(),
           "source"_a, "destination"_a, "scheme"_a, "layout"_a, "group_size"_a.none(), "set"_a,
           "loaders"_a, "ignore"_a, "overwrite"_a, "kv_cache"_a, "attention"_a)
      .def("summary", &Calibration::Summary)
      .def("report", &Calibration::Report)
      .def("layers", &Calibration::Layers)
      .def("write", &Calibration::Publish, "files"_a, "card"_a, "progress"_a);
}

}  // namespace quantd::bindings
