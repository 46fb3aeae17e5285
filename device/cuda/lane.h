#pragma once

#include <cuda_runtime_api.h>

#include <chrono>
#include <cstdint>
#include <memory>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "device/cuda/enqueue.h"
#include "device/cuda/gpu.h"
#include "device/cuda/residents.h"
#include "device/slab.h"

namespace quantd::cuda {

// A launch's resident inputs on the GPU.
struct Residents {
  DeviceMemory memory;
  DeviceArrays arrays = {};
  DeviceMemory decoded_weight;
};

// One thread's way to a GPU: a stream, with its staging memory on both sides. A lane does one thing
// at a time, and the uploads, kernels and downloads of different lanes overlap.
//
// The GPU writes only the staging memory, so a slab is safe from work that was given up on.
class Lane {
 public:
  // Anything larger than `staging_bytes` passes through in several rounds.
  static absl::StatusOr<std::unique_ptr<Lane>> Open(const Gpu& gpu, int64_t staging_bytes,
                                                    std::chrono::milliseconds timeout);
  ~Lane();

  // The results of these must not outlive the lane.
  absl::StatusOr<Residents> Upload(const HostArrays& residents);
  // Makes the resident inputs that Run takes, on any lane.
  absl::StatusOr<Residents> Prepare(const Computation& computation);

  absl::Status Run(const Launch& launch, const DeviceArrays& residents, const Slab& slab);

  // `from` must have room to end on a multiple of the GPU's cache line.
  absl::Status Download(const uint8_t* from, const Buffer& to);

  // Waits until the stream is idle, or the timeout and `allowance` have passed. Thread-safe.
  absl::Status Wait(std::chrono::duration<double> allowance = {}) const;

  cudaStream_t stream() const { return stream_; }

 private:
  class Layout;

  Lane(const Gpu& gpu, cudaStream_t stream, int64_t staging_bytes,
       std::chrono::milliseconds timeout)
      : gpu_(gpu), stream_(stream), staging_bytes_(staging_bytes), timeout_(timeout) {}

  // The halves of the pinned memory, on their way to the GPU and from it.
  uint8_t* outbox() const { return pinned_; }
  uint8_t* inbox() const { return pinned_ + staging_bytes_; }

  absl::Status MakeReady();
  // These copy nothing over the bus if `to` is the outbox, or `from` the inbox.
  absl::Status Send(absl::Span<const absl::Cord> arrays, const Layout& layout, uint8_t* to);
  absl::Status Receive(const uint8_t* from, const Layout& layout, absl::Span<const Buffer> arrays);

  const Gpu& gpu_;
  cudaStream_t stream_;
  const int64_t staging_bytes_;
  const std::chrono::milliseconds timeout_;
  // Made at first use.
  uint8_t* pinned_ = nullptr;
  DeviceMemory workspace_;
  bool sending_ = false;  // The GPU may still be reading the outbox.
};

}  // namespace quantd::cuda
