#pragma once

#include <algorithm>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "device/launch.h"
#include "ops/arguments.h"
#include "ops/schema.h"
#include "tensor/buffer.h"
#include "tensor/tensor.h"

namespace quantd {

// The inputs that are held whole, by name.
using Residents = std::map<std::string, Tensor>;

// An output that is not sliced with the units, but gathered from them all. In its place the launch
// writes a partial result for each unit. Those are folded in the order of the units, so neither the
// threads nor the cuts change the result. The launch has at least one unit.
struct Reduction {
  size_t output = 0;
  // Takes one unit's partial result into the output, which starts as zero bytes.
  void (*fold)(const uint8_t* partial, uint8_t* total) = nullptr;

  void FoldUnits(const Partition& partition, const Buffer& partials, uint8_t* total) const {
    const int64_t step = partition.outputs[output].unit_bytes;
    for (int64_t at = 0; at < partials.size(); at += step) fold(partials.data() + at, total);
  }
};

// How to serve a valid request. Making one allocates nothing that grows with the tensors.
struct Plan {
  // In the schema's order, which is also the launch's. A call may lack the last ones.
  std::vector<TensorSpec> outputs;
  // In the launch's order. Every other input is resident.
  std::vector<std::string> sliced_inputs;
  // Lacks the resident values until it is bound.
  Launch launch;
  // Checks the resident inputs by value and stores them in the computation. Unset if there are
  // none.
  std::function<absl::Status(const Residents&, Computation&)> bind;
  std::vector<Reduction> reductions;
  // The resident inputs that `bind` keeps as they came, without looking at their values.
  std::vector<std::string> kept_inputs;

  bool IsReduced(size_t output) const {
    return std::ranges::count(reductions, output, &Reduction::output) > 0;
  }
};

// An operator's meaning, with no device in sight.
struct Op {
  OpSchema schema;
  // Checks what the schema cannot say.
  std::function<absl::StatusOr<Plan>(const Arguments&)> plan;
};

}  // namespace quantd
