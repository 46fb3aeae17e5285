#include "checkpoint/checkpoint.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <atomic>
#include <chrono>
#include <future>

#include "bindings/module.h"

namespace quantd::bindings {
namespace {

constexpr std::chrono::milliseconds kReportingInterval(50);

template <class Work>
auto WithoutGil(Work work) {
  const nb::gil_scoped_release released;
  return work();
}

// Writes on another thread, so that this one can run Python's signal handlers and `progress`. An
// exception from either abandons the checkpoint.
CheckpointSummary Write(Checkpoint& checkpoint, const nb::callable& progress) {
  const Operators operators(ExecutorOfProcess(), "");
  std::atomic<int64_t> done = 0;
  std::atomic<int64_t> total = 0;
  std::atomic<bool> is_abandoned = false;
  auto written = std::async(std::launch::async, [&] {
    return checkpoint.Write(operators, [&](int64_t done_bytes, int64_t total_bytes) {
      total = total_bytes;
      done = done_bytes;
      return is_abandoned ? absl::CancelledError("interrupted") : absl::OkStatus();
    });
  });
  try {
    // The writer's threads may report out of order.
    int64_t reported = 0;
    while (WithoutGil([&] { return written.wait_for(kReportingInterval); }) !=
           std::future_status::ready) {
      if (PyErr_CheckSignals() != 0) throw nb::python_error();
      if (const int64_t now = done; now > reported && now < total) {
        progress(reported = now, total.load());
      }
    }
  } catch (const nb::python_error&) {
    is_abandoned = true;
    WithoutGil([&] {
      checkpoint.Abandon();
      written.wait();
    });
    throw;
  }
  CheckpointSummary summary = ValueOrRaise(written.get());
  progress(total.load(), total.load());
  return summary;
}

// Returns the summary as JSON.
std::string Quantize(const nb::bytes& source, const nb::bytes& destination, std::string scheme,
                     std::string layout, std::vector<std::string> ignore, bool overwrite,
                     bool dry_run, const nb::callable& progress) {
  const CheckpointRequest request = {.source = {source.c_str(), source.size()},
                                     .destination = {destination.c_str(), destination.size()},
                                     .scheme = std::move(scheme),
                                     .layout = std::move(layout),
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
