// Decides, from shapes and dtypes alone, what the GPU takes on and which kernels can run it.
#pragma once

#include <cstdint>

#include "absl/status/status.h"
#include "device/cuda/indexing.h"
#include "device/launch.h"
#include "device/quant_matmul.h"

namespace quantd::cuda {

// What the GPU computes slab by slab. calibrator.h has the rest.
using Computations = ComputationTable<Quantize, Convert, PackScales, FlatQuant, BlockQuantize,
                                      BlockDequantize, ChannelDequantize, QuantMatmul>;

// As Device::Claim. The rest is for launches of those that pass.
absl::Status Claim(const Launch& launch);

// Channel scales whose pattern is short, and does not line up with chunks, are written out for each
// element until it does. Returns for how many elements, or 0 if they stay as they are.
int64_t UnrolledScales(const Quantize& c);
int64_t UnrolledScales(const ChannelDequantize& c);

// For a slab that starts at `first_unit`.
ScaleMap MapOf(const Quantize& c, int64_t first_unit);
ScaleMap MapOf(const ChannelDequantize& c, int64_t first_unit);
ScaleMap MapOf(const BlockDequantize& c, int64_t first_unit);

// Whether it has a mode that the kernels which choose scales and write codes at once lack.
bool NeedsSteps(const BlockQuantize& c);
bool HasOnePassKernel(const BlockGrid& grid, DType y);
// For rows that have no one-pass kernel, which is faster.
bool HasRowKernel(const BlockGrid& grid, DType y);

// Whether the kernels touch each byte of a slab once, in long runs. They then work on pinned host
// memory faster than it could be copied there and back.
bool SuitsHostMemory(const Computation& computation);

}  // namespace quantd::cuda
