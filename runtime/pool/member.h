#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "device/device.h"
#include "device/worker_pool.h"
#include "runtime/self_test/findings.h"

namespace quantd {

struct DeviceReport {
  DeviceInfo info;
  bool quarantined = false;
  int64_t slabs_in_flight = 0;
  int64_t slabs_done = 0;
  MemoryUse memory;
  std::vector<std::string> problems;
};

// One device of a pool, with its health and its load. Thread-safe.
class Member {
 public:
  // Counts the quarantines and withdrawals so far. A kernel is good only within the epoch that
  // prepared it.
  using Epoch = int64_t;

  // With an examiner, the member serves only the kinds of launch that it has passed, and nothing
  // before Admit. `on_quarantine` is called each time that it is taken out of service.
  Member(std::unique_ptr<Device> device, Examiner examiner, Examiner library_examiner,
         std::function<void()> on_quarantine);

  Device& device() const { return *device_; }
  const DeviceInfo& info() const { return device_->info(); }
  bool is_accelerator() const { return info().kind != "cpu"; }
  int64_t load() const { return in_flight_; }
  bool quarantined() const;
  DeviceReport Report() const;

  // OK if the device claims the launch and is trusted with its kind, and otherwise the reason.
  // Also OK while that is not known yet.
  absl::Status Accepts(const Launch& launch) const;

  // Calibration and matrix products do, and an accelerator's take seconds to load.
  static bool NeedsLibraries(const Launch& launch);
  // Whether ExamineLibraries must come before the launch.
  bool IsUnexaminedFor(const Launch& launch) const;
  // Does so on a thread of its own, unless another call has by then. `done` gets the reason if the
  // device could not be examined.
  void ExamineLibraries(Kernel::Done done);

  // Counts a slab as running, or returns the fault that the device is quarantined for.
  absl::StatusOr<Epoch> BeginSlab();
  // Takes the slab's outcome, and quarantines the device if that is a fault.
  void EndSlab(const absl::Status& outcome);

  // Examines the device and puts it in service, unless it cannot be examined.
  void Admit();
  // Examines the device while it serves, and withdraws it from what it gets wrong.
  absl::StatusOr<Findings> Examine(const Examiner& examiner);
  // Resets and admits a quarantined device, once it has no slab left.
  void Probe();

 private:
  void Quarantine(const absl::Status& fault);
  void Record(const Findings& findings);

  const std::unique_ptr<Device> device_;
  const Examiner examiner_;
  const Examiner library_examiner_;
  const std::function<void()> on_quarantine_;
  std::atomic<int64_t> in_flight_ = 0;
  std::atomic<int64_t> done_ = 0;
  std::atomic<bool> are_libraries_examined_ = false;  // Since it was last admitted.

  mutable std::mutex mutex_;
  absl::Status fault_;
  Epoch epoch_ = 0;
  Findings findings_;
  std::optional<WorkerPool> examining_;  // Last, so that its tasks end before the rest goes.
};

}  // namespace quantd
