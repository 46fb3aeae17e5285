// How each computation becomes calls of CANN's operators.
#pragma once

#include <functional>
#include <vector>

#include "absl/status/statusor.h"
#include "device/ascend/call.h"
#include "device/ascend/cann/cann.h"
#include "device/ascend/chip.h"
#include "device/launch.h"
#include "device/slab.h"

namespace quantd::ascend {

struct Target {
  bool Has(Release since) const { return cann.release() >= since; }

  const Cann& cann;
  const Chip& chip;
};

// Returns the calls that compute a slab, and writes any of its output that needs none. Thread-safe.
using Recipe = std::function<std::vector<Call>(const Slab&)>;

// Returns kUnimplemented, with the reason, unless the target computes this as it is defined. The
// recipe refers to the computation, and to the target's CANN.
absl::StatusOr<Recipe> RecipeFor(const Computation& computation, Target target);

}  // namespace quantd::ascend
