#pragma once

#include <cstdint>
#include <vector>

#include "device/device.h"
#include "device/quant_matmul.h"
#include "tensor/buffer.h"

namespace quantd {

// What there are samples of, beside calibration.h's. An accelerator serves nothing else, since it
// could not be tested.
using SampledComputations =
    ComputationTable<Quantize, Convert, PackScales, FlatQuant, BlockQuantize, BlockDequantize,
                     ChannelDequantize, QuantMatmul>;

template <class... Formats>
std::vector<DType> DTypesOf(FormatList<Formats...>) {
  return {Formats::kDType...};
}

// Computations of every kind of launch in that table but QuantMatmul, in the layouts that Ascend's
// kernels take and in others. `size` multiplies their rows. Resident values are exact in every
// float input dtype.
std::vector<Computation> SampleComputations(int64_t size);

// Seeded data for the sliced inputs of `launch`. It has no subnormals, which Ascend's division
// flushes.
std::vector<Buffer> SampleInputs(Device& cpu, const Launch& launch, uint32_t seed);

// `inputs` with one NaN among them, for a launch that finds its own scales, and otherwise none.
std::vector<Buffer> WithNaN(Device& cpu, const Launch& launch, const std::vector<Buffer>& inputs);

}  // namespace quantd
