#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <memory>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace quantd::cuda {

// The kernels use cp.async and bfloat16 tensor cores.
inline constexpr int kOldestComputeCapability = 8;

// The status that Kernel's contract asks for. `action` is what was tried, such as "uploading".
absl::Status Check(cudaError_t error, absl::string_view action);

// Goes back to its pool with its last copy, on any thread and without waiting. Work that writes it
// must be over by then, or be on the stream that it was allocated for.
using DeviceMemory = std::shared_ptr<uint8_t>;

// One GPU's pool of device memory. Thread-safe.
class Gpu {
 public:
  static absl::StatusOr<std::unique_ptr<Gpu>> Open(int ordinal);
  ~Gpu();

  // Makes this the GPU of the calling thread.
  absl::Status Select() const { return Check(cudaSetDevice(ordinal_), "selecting the GPU"); }

  // The memory is usable in the order of `stream`, which must outlive it.
  absl::StatusOr<DeviceMemory> Allocate(int64_t bytes, cudaStream_t stream) const;

  // What the pool holds, cached or in use.
  int64_t reserved_bytes() const;

 private:
  Gpu(int ordinal, cudaMemPool_t pool) : ordinal_(ordinal), pool_(pool) {}

  int ordinal_;
  cudaMemPool_t pool_;
};

// For a failure that no caller can be told of. A fault shows again in the next slab.
void LogIfFailed(cudaError_t error, absl::string_view action);

}  // namespace quantd::cuda
