#pragma once

#include <vector>

#include "device/device.h"
#include "runtime/self_test/findings.h"
#include "tensor/buffer.h"

namespace quantd {

// Compares a device's `outputs` for a launch with the CPU's. Unless `exact`, it allows what
// Huawei's kernels are known to do: a division that is off by one ulp, a second rounding in
// FlatQuant and in casts to 4-bit floats, last-bit differences in dynamic scales, and any code for
// NaN.
Finding Judge(Device& cpu, const Launch& launch, const std::vector<Buffer>& inputs,
              const std::vector<Buffer>& outputs, bool exact);

}  // namespace quantd
