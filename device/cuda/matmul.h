// QuantMatmul on a GPU. Both factors are decoded to a dtype that cuBLAS multiplies, unless they are
// in one already, and a kernel then turns its sums into y.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

#include "absl/status/status.h"
#include "device/cuda/enqueue.h"
#include "device/quant_matmul.h"

namespace quantd::cuda {

// The places of its resident inputs, which are in the schema's order.
enum MatmulResident : uint8_t { kX2, kScale, kOffset, kPertokenScale, kBias };

// As Device::Claim. The first call loads cuBLAS.
absl::Status ClaimMatmul(const QuantMatmul& c);

// The room that DecodeWeight needs, or 0 if cuBLAS can read x2 where it lies.
int64_t DecodedWeightBytes(const QuantMatmul& c, const DeviceArrays& residents);

// Once for a launch: decodes x2 into `room`, which then takes its place among the residents.
cudaError_t DecodeWeight(const QuantMatmul& c, uint8_t* room, DeviceArrays& residents,
                         cudaStream_t stream);

// As ScratchBytes and EnqueueSlab.
int64_t MatmulScratchBytes(const QuantMatmul& c, int64_t num_units);
absl::Status EnqueueMatmul(const QuantMatmul& c, const DeviceSlab& slab, cudaStream_t stream);

}  // namespace quantd::cuda
