#pragma once

#include <cuda_runtime_api.h>

#include <array>
#include <cstdint>

#include "absl/status/status.h"
#include "device/launch.h"

namespace quantd::cuda {

// Where some arrays lie in memory that the GPU can reach. Each starts on kArrayAlignment bytes and
// has room to end on a multiple of them; an empty one is null.
using DeviceArrays = std::array<uint8_t*, 5>;
inline constexpr int64_t kArrayAlignment = 32;

// A Slab in such memory, of at most kMaxSlabElements elements.
struct DeviceSlab {
  int64_t first_unit = 0;
  int64_t num_units = 0;
  DeviceArrays residents = {};  // From ResidentsOf.
  DeviceArrays inputs = {};
  DeviceArrays outputs = {};
  uint8_t* scratch = nullptr;
  // Otherwise the computation may have only the sizes of their values.
  bool knows_residents = true;
};

enum class Kernels : uint8_t {
  kFastest,
  kGeneral,  // In place of the tiled ones, which are tested against them.
};

int64_t ScratchBytes(const Computation& computation, int64_t num_units);

// Enqueues the kernels for a slab of a claimed launch. Its outputs must not be empty.
absl::Status EnqueueSlab(const Launch& launch, const DeviceSlab& slab, cudaStream_t stream,
                         Kernels kernels = Kernels::kFastest);

}  // namespace quantd::cuda
