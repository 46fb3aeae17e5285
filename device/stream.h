// Work on a queue of the caller's, such as a CUDA stream, and on the caller's memory on that
// device.
#pragma once

#include <cstdint>

#include "absl/container/inlined_vector.h"
#include "absl/status/status.h"
#include "device/launch.h"
#include "tensor/dtype.h"

namespace quantd {

// The addresses of a whole launch's tensors on a device. Each is dense.
struct StreamOperands {
  struct Resident {
    const void* data = nullptr;  // Null for an input that is left out.
    DType dtype = DType::kFloat32;
    int64_t elements = 0;
  };

  absl::InlinedVector<const void*, 3> inputs;
  // As the caller gave them, in the computation's order. They take the place of its own values.
  absl::InlinedVector<Resident, 3> residents;
  // Each is an allocation of its own, so the bytes that round up its size are nobody's.
  absl::InlinedVector<void*, 2> outputs;
};

class Stream {
 public:
  virtual ~Stream() = default;

  // Enqueues a launch of at least one unit, and waits for nothing unless it is long. Returns
  // kUnimplemented, with nothing enqueued, for one that the device does not claim.
  virtual absl::Status Enqueue(const Launch& launch, const StreamOperands& operands) = 0;
};

}  // namespace quantd
