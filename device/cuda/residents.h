#pragma once

#include <array>

#include "absl/functional/function_ref.h"
#include "absl/strings/cord.h"
#include "absl/types/span.h"
#include "device/cuda/enqueue.h"
#include "device/launch.h"
#include "device/stream.h"

namespace quantd::cuda {

using HostArrays = std::array<absl::Cord, std::tuple_size_v<DeviceArrays>>;

// The first two residents are the computation's own, in its order. This one has any HiFloat8Tables.
// QuantMatmul has its own places, in matmul.h.
inline constexpr int kTablesResident = 2;

// The resident inputs as the kernels read them, or as DecodeWeight does. The result may refer to
// `computation`.
HostArrays ResidentsOf(const Computation& computation);

// Makes the same arrays on the GPU, from inputs that are there already. Only the sizes of the
// computation's own values are used.
cudaError_t EnqueueResidents(const Computation& computation,
                             absl::Span<const StreamOperands::Resident> given,
                             absl::FunctionRef<uint8_t*(int64_t bytes)> allocate,
                             cudaStream_t stream, DeviceArrays& residents);

}  // namespace quantd::cuda
