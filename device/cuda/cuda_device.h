#pragma once

#include <chrono>
#include <cstdint>

#include "absl/status/statusor.h"
#include "base/math.h"
#include "device/device.h"

namespace quantd {

struct CudaOptions {
  // The threads of each GPU, each with a stream. 0 is two for each core, from 4 to 32.
  int lanes = 0;
  // A slab is cut into parts of about this size, which the lanes take.
  int64_t part_bytes = kMiB;
  // A GPU that takes longer over one part counts as hung. A calibration gets more by its size.
  std::chrono::milliseconds timeout = std::chrono::seconds(30);
};

// Returns a device for each visible GPU that can be used, or kNotFound with the reason if there is
// no driver or no such GPU.
absl::StatusOr<Devices> OpenCudaDevices(const CudaOptions& options = {});

}  // namespace quantd
