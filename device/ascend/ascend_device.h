#pragma once

#include "absl/status/statusor.h"
#include "device/device.h"

namespace quantd {

// Returns a device for each NPU that CANN shows. One that does not start fails its slabs until a
// Reset succeeds. Without CANN or an NPU, kNotFound says what was looked for.
//
// QUANTD_ASCEND_TIMEOUT_MS in the environment is how long a slab may take before its NPU counts as
// hung.
absl::StatusOr<Devices> OpenAscendDevices();

}  // namespace quantd
