#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "device/launch.h"
#include "device/slab.h"

namespace quantd {

// A launch made ready on one device. Thread-safe. It may be destroyed on any thread, also within
// its last slab's callback, and must not outlive its device.
//
// A failure's code tells the pool what to do, in Prepare as in Submit:
//   kInvalidArgument    the data has no result, on any device; the message is for the caller
//   kUnimplemented      the device declines this work, and is healthy
//   kResourceExhausted  it is out of memory, even after releasing its caches
//   any other           it has faulted, hung or gone, and needs a Reset
class Kernel {
 public:
  using Done = std::function<void(absl::Status)>;

  virtual ~Kernel() = default;

  // Computes a slab of at least one unit, and calls `done` exactly once: on any thread, possibly
  // before returning. The caller keeps the kernel alive until then. A device bounds its own waits,
  // and never touches the slab after `done`, so a failed slab can be retried elsewhere.
  virtual void Submit(Slab slab, Done done) = 0;
};

inline bool IsFault(const absl::Status& status) {
  return !status.ok() && !absl::IsUnimplemented(status) && !absl::IsResourceExhausted(status) &&
         !absl::IsInvalidArgument(status);
}

// What a device's Claim returns for a computation that is not in its table.
inline absl::Status NoKernelFor(const Computation& computation) {
  return absl::UnimplementedError("it has no kernel for '" + computation.kind() + "'");
}

struct DeviceInfo {
  std::string kind;         // "cpu", "cuda" or "ascend".
  std::string name;         // Unique, such as "cuda:1".
  std::string description;  // The hardware, for people.
  // Huawei's kernels differ from the definitions near rounding ties.
  bool exact = true;
  // How many slabs at once keep it busy, if a request's usual few do not.
  int64_t slabs_to_fill = 0;
};

struct MemoryUse {
  int64_t used_bytes = 0;
  int64_t total_bytes = 0;  // 0 for a device without memory of its own.
};

// Something that runs launches. Thread-safe. Its destructor waits for submitted slabs.
class Device {
 public:
  virtual ~Device() = default;

  virtual const DeviceInfo& info() const = 0;
  virtual MemoryUse memory_use() const { return {}; }

  // Returns OK if this device computes the launch as defined, and otherwise kUnimplemented with the
  // reason. Quick, and touches no hardware.
  virtual absl::Status Claim(const Launch& launch) const = 0;

  // Readies a claimed launch. It runs on threads that serve the network, so it leaves anything that
  // waits on hardware, such as uploading resident inputs, to the first slab.
  virtual absl::StatusOr<std::unique_ptr<Kernel>> Prepare(std::shared_ptr<const Launch> launch) = 0;

  // Tries to bring the device back after a fault. May block. Kernels from before are not used
  // again.
  virtual absl::Status Reset() { return absl::OkStatus(); }
};

using Devices = std::vector<std::unique_ptr<Device>>;

}  // namespace quantd
