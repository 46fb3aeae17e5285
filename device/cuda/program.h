#pragma once

#include <cuda_runtime_api.h>

#include <array>
#include <cstdint>

#include "absl/status/status.h"
#include "absl/strings/cord.h"
#include "device/launch.h"

namespace quantd::cuda {

using HostArrays = std::array<absl::Cord, 3>;

// Where some arrays lie in memory that the GPU can reach. Each starts on kArrayAlignment bytes and
// has room to end on a multiple of them; an empty one is null.
using DeviceArrays = std::array<uint8_t*, 3>;
inline constexpr int64_t kArrayAlignment = 32;

// A Slab in such memory, of at most kMaxSlabElements elements.
struct DeviceSlab {
  int64_t first_unit = 0;
  int64_t num_units = 0;
  DeviceArrays residents = {};
  DeviceArrays inputs = {};
  DeviceArrays outputs = {};
  uint8_t* scratch = nullptr;
};

// Picks the kernels for a launch, which must outlive it, and enqueues them. Owns no device memory.
class Program {
 public:
  enum class Kernels : uint8_t {
    kFastest,
    kGeneral,  // What the others are tested against.
  };

  // As Device::Claim.
  static absl::Status Claim(const Launch& launch);

  explicit Program(const Launch& launch, Kernels kernels = Kernels::kFastest)
      : launch_(launch), tuned_(kernels == Kernels::kFastest) {}

  // The bytes that DeviceSlab::residents must hold.
  HostArrays Residents() const;
  int64_t ScratchBytes(int64_t num_units) const;

  // Whether the kernels touch each byte of a slab once, in long runs. They then work on
  // pinned host memory faster than it could be copied there and back.
  bool SuitsHostMemory() const;

  cudaError_t Enqueue(const DeviceSlab& slab, cudaStream_t stream) const;

 private:
  const Launch& launch_;
  bool tuned_;
};

}  // namespace quantd::cuda
