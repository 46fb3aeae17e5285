// The self-test's samples of quantized products. Their values have so few bits that every sum is
// exact in any order, so a device must give the CPU's bytes.
#pragma once

#include <cstdint>
#include <vector>

#include "device/device.h"
#include "device/quant_matmul.h"
#include "tensor/buffer.h"

namespace quantd {

// As SampleComputations. They cover the pairs of dtypes that models use.
std::vector<Computation> QuantMatmulSamples(int64_t size);

// Seeded codes for x1.
Buffer QuantMatmulInput(Device& cpu, const QuantMatmul& c, uint32_t seed);

}  // namespace quantd
