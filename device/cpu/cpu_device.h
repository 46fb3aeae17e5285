#pragma once

#include <memory>

#include "device/device.h"

namespace quantd {

// Returns the device that runs every built-in operator. Its kernels use the best instruction set
// that Highway allows when each launch is prepared. With `threads` 0, it uses every core it may.
std::unique_ptr<Device> MakeCpuDevice(int threads = 0);

}  // namespace quantd
