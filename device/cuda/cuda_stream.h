#pragma once

#include <cstdint>
#include <functional>
#include <memory>

#include "base/math.h"
#include "device/stream.h"

namespace quantd {

struct CudaStreamOptions {
  // A cudaStream_t of the calling thread's current GPU.
  void* handle = nullptr;
  // Gives aligned memory on that GPU, which stays usable for all that the call enqueues. Taking it
  // from the caller's allocator lets the call be captured in a graph.
  std::function<uint8_t*(int64_t bytes)> allocate;
  // The kernels count in 32 bits, so a larger launch runs in several slabs.
  int64_t slab_bytes = 512 * kMiB;
};

std::unique_ptr<Stream> OnCudaStream(CudaStreamOptions options);

}  // namespace quantd
