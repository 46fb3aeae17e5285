#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "device/launch.h"
#include "ops/arguments.h"
#include "ops/schema.h"
#include "tensor/tensor.h"

namespace quantd {

// The inputs that are held whole, by name.
using Residents = std::map<std::string, Tensor>;

// How to serve a valid request. Making one allocates nothing that grows with the tensors.
struct Plan {
  // In the schema's order, which is also the launch's.
  std::vector<TensorSpec> outputs;
  // In the launch's order. Every other input is resident.
  std::vector<std::string> sliced_inputs;
  // Lacks the resident values until it is bound.
  Launch launch;
  // Checks the resident inputs by value and stores them in the computation. Unset if there are
  // none.
  std::function<absl::Status(const Residents&, Computation&)> bind;
};

// An operator's meaning, with no device in sight.
struct Op {
  OpSchema schema;
  // Checks what the schema cannot say.
  std::function<absl::StatusOr<Plan>(const Arguments&)> plan;
};

}  // namespace quantd
