// One call of a CANN operator, described with host memory alone.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/cord.h"
#include "device/ascend/cann/cann.h"
#include "tensor/buffer.h"
#include "tensor/spec.h"

namespace quantd::ascend {

// Something for each of a call's tensors. It is null for those that the call leaves out.
template <class T>
struct PerTensor {
  std::array<const T*, 5> in = {};
  std::array<T*, 3> out = {};
};

using Descriptors = PerTensor<AclTensor>;
using StagedBytes = PerTensor<const uint8_t>;

struct Call {
  template <class Bytes>
  struct Operand {
    TensorSpec spec;
    Bytes bytes;
    int64_t nz_width = 0;  // The width of its FRACTAL_NZ tiles, or 0 if it is row-major.
    // The one input, at most, that every call of a launch shares, and that is worth keeping on the
    // device. A check does not see it.
    bool is_weight = false;
  };

  std::vector<Operand<absl::Cord>> inputs;
  std::vector<Operand<Buffer>> outputs;
  // Runs the operator's first phase.
  std::function<Planned(const Descriptors&)> plan;
  // If set, looks at the finished call, and declines data on which the kernel is known to be wrong.
  std::function<absl::Status(const StagedBytes&)> check;
};

}  // namespace quantd::ascend
