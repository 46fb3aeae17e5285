// libopapi_math.so.
#include "tests/device/ascend/stand_in/aclnn.h"
#include "tests/device/ascend/stand_in/numerics.h"

namespace quantd::stand_in {
namespace {

using enum DType;

bool IsBasic(DType dtype) {
  if (dtype == kBFloat16) return family() >= Family::kA2;
  return !IsFloat8(dtype) && BitsOf(dtype) != 4 && dtype != kFloat8E8M0;
}

bool IsNarrowPair(DType wider, DType narrower) {
  return (IsFloatInput(wider) && IsFloat8(narrower)) ||
         ((IsFloatInput(wider) || IsFloat8(wider)) && IsFloat4(narrower));
}

bool Casts(DType from, DType to) {
  if (IsBasic(from) && IsBasic(to)) return true;
  return family() == Family::k950 &&
         (IsNarrowPair(from, to) || IsNarrowPair(to, from) || (from == kInt32 && to == kInt4));
}

}  // namespace

extern "C" {

int aclnnCastGetWorkspaceSize(In x, int type, In y, uint64_t* size, Executor** executor) {
  STAND_IN_REQUIRE(x && y && DTypeOf(type) == y->dtype && x->shape == y->shape);
  STAND_IN_REQUIRE(family() != Family::kOther && Casts(x->dtype, y->dtype));
  const auto compute = [to = y->dtype](const Operands& in) {
    return std::vector{numerics::Cast(in[0], to, family(), in.saturates)};
  };
  return Plan({.name = "aclnnCast", .inputs = {x}, .outputs = {y}, .needs_workspace = false},
              compute, size, executor);
}
STAND_IN_SECOND_PHASE(aclnnCast)

}  // extern "C"

}  // namespace quantd::stand_in
