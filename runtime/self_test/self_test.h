// Proves a device against the CPU, on samples of every kind of launch that it claims. An exact
// device must give the same bytes, FlatQuant and calibration aside; any other may differ only near
// rounding ties.
#pragma once

#include <functional>

#include "absl/status/statusor.h"
#include "device/device.h"
#include "runtime/self_test/findings.h"

namespace quantd {

// The short form, for a device that is out of service. It resets the device after a fault, so that
// one bad kernel costs only its own kind of launch.
absl::StatusOr<Findings> AdmissionSelfTest(Device& device);

// The parts that the short form leaves out: calibration and matrix products. The device may be
// serving, so this stops at a fault.
absl::StatusOr<Findings> LibrarySelfTest(Device& device);

// The long form of both, for a device that may be serving. It stops at a fault, and once
// `cancelled` is true.
absl::StatusOr<Findings> LongSelfTest(Device& device, const std::function<bool()>& cancelled);

}  // namespace quantd
