#include "device/amax.h"

#include <algorithm>
#include <cstring>

#include "ops/common.h"

namespace quantd {
namespace {

// Magnitudes are in the same order as their bits, and those of NaN lie above them all.
void KeepLarger(const uint8_t* partial, uint8_t* total) {
  uint32_t bits[2] = {};
  std::memcpy(&bits[0], partial, sizeof(float));
  std::memcpy(&bits[1], total, sizeof(float));
  std::memcpy(total, &std::max(bits[0], bits[1]), sizeof(float));
}

absl::StatusOr<Plan> PlanAmax(const Arguments& arguments) {
  const TensorSpec& x = arguments.Input("x");
  return Plan{.outputs = {{DType::kFloat32, {}}},
              .sliced_inputs = {"x"},
              .launch = MakeLaunch(RunAmax{x.dtype, x.num_elements()}),
              .reductions = {{.output = 0, .fold = KeepLarger}}};
}

}  // namespace

namespace builtin {
std::vector<Op> amax() {
  OpSchema schema = {
      .name = "amax",
      .summary = "Finds the largest magnitude in a whole tensor",
      .inputs = {{"x", "the tensor to look through", FloatInputDTypes()}},
      .outputs = {{"y", "a float32 scalar: NaN if x has one, and 0 if x is empty"}},
  };
  return {{std::move(schema), PlanAmax}};
}
}  // namespace builtin

}  // namespace quantd
