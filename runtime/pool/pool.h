#pragma once

#include <chrono>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "device/device.h"
#include "runtime/pool/member.h"
#include "runtime/pool/placement.h"

namespace quantd {

struct PoolOptions {
  // Admits each accelerator. Unset, they are trusted.
  Examiner examiner;
  // The wait before a quarantined device is probed. It doubles while one stays out, up to 64 times.
  std::chrono::milliseconds probe_delay = std::chrono::seconds(5);
  // Admits each accelerator to work that needs libraries, when that first comes. Those take seconds
  // to load, and most services never need them. Unset, `examiner` decides.
  Examiner library_examiner;
};

struct Examination {
  DeviceInfo device;
  absl::StatusOr<Findings> findings;
};

// The devices of a service. It keeps faulty ones out of service until they recover. Thread-safe.
class DevicePool {
 public:
  // Returns once every device has been examined.
  explicit DevicePool(Devices devices, const PoolOptions& options = {});
  // Waits until every Placement is gone.
  ~DevicePool();

  // Checks that `pin`, unless it is empty, is the kind or the name of a device.
  absl::Status CheckPin(absl::string_view pin) const;

  // Finds the devices that can run `launch`, among those that `pin` allows. If there are none, the
  // error has each one's reason.
  absl::StatusOr<std::shared_ptr<Placement>> Place(std::shared_ptr<const Launch> launch,
                                                   absl::string_view pin = {});

  std::vector<DeviceReport> Report() const;
  bool AllQuarantined() const;

  // Examines the accelerators that `pin` allows, all at once and while they serve. Each is
  // withdrawn from what it gets wrong. Refused while another examination runs.
  absl::StatusOr<std::vector<Examination>> Examine(absl::string_view pin, const Examiner& examiner);

  // Probes the quarantined devices now, as the pool does by itself from time to time.
  void Probe();

 private:
  bool AnyQuarantined() const;
  void Watch(std::chrono::milliseconds probe_delay);
  std::shared_ptr<void> Lease();

  std::mutex mutex_;
  std::condition_variable health_changed_;
  std::condition_variable lease_returned_;
  bool stopping_ = false;
  int64_t leases_ = 0;

  std::mutex probe_mutex_;
  std::mutex examination_mutex_;
  std::vector<std::unique_ptr<Member>> members_;
  std::thread watcher_;
};

}  // namespace quantd
