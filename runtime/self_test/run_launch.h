#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "device/device.h"
#include "tensor/buffer.h"

namespace quantd {

// Runs a whole launch on `device`, in up to `slabs` slabs, and waits for its outputs.
absl::StatusOr<std::vector<Buffer>> RunLaunch(Device& device, const Launch& launch,
                                              const std::vector<Buffer>& inputs, int64_t slabs = 1);

// Returns `elements` elements of `x` in another dtype, by dtype_cast's rule.
Buffer ConvertOn(Device& cpu, const Buffer& x, DType from, DType to, int64_t elements);

}  // namespace quantd
