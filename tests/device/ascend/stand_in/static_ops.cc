// The operators of libopapi_nn.so that are given their scales.
#include "tests/device/ascend/stand_in/aclnn.h"
#include "tests/device/ascend/stand_in/numerics.h"
#include "tests/reference/tensors.h"

namespace quantd::stand_in {
namespace {

using enum DType;
using enum Family;

bool Alike(In a, In b) { return a->dtype == b->dtype && a->shape == b->shape; }

// One scale, or one for each index of the axis: 1-D, or of x's rank.
bool RunsAlong(In scale, In x, int axis) {
  if (axis < 0) axis += x->rank();
  if (axis < 0 || axis >= x->rank()) return false;
  Shape broadcast(x->rank(), 1);
  broadcast[axis] = x->shape[axis];
  return OneOf(scale->shape, {{1}, Shape(x->rank(), 1), {x->shape[axis]}, broadcast});
}

int PlanAscendQuant(const char* name, In x, In scale, In offset, bool sqrt_mode, const char* mode,
                    int type, int axis, In y, uint64_t* size, Executor** executor) {
  using enum reference::RoundMode;
  static const std::map<std::string, reference::RoundMode> modes = {
      {"round", kNearest}, {"floor", kFloor}, {"ceil", kCeil}, {"trunc", kTrunc}};
  STAND_IN_REQUIRE(x && scale && mode && y && family() >= k310P && modes.contains(mode));
  STAND_IN_REQUIRE(IsFloat(x->dtype) && IsFloat(scale->dtype) && (!offset || Alike(offset, scale)));
  STAND_IN_REQUIRE(x->dtype == kFloat32 || scale->dtype == x->dtype);
  STAND_IN_REQUIRE(DTypeOf(type) == y->dtype && HoldsCodesOf(y, x) && x->nz == y->nz);
  const DType to = CodeDType(y);
  STAND_IN_REQUIRE(to == kInt8 || (to == kInt4 && family() >= kA2) ||
                   (IsFloat8(to) && family() == k950 && modes.at(mode) == kNearest));
  if (axis >= 0) axis -= x->rank();
  STAND_IN_REQUIRE((axis == -1 || (axis == -2 && family() >= kA2)) && RunsAlong(scale, x, axis));

  const reference::QuantizeOptions options = {to, axis, /*div_mode=*/false, sqrt_mode,
                                              modes.at(mode)};
  Compute compute = [options](const Operands& in) {
    return std::vector{reference::Quantize(in[0], in[1], in.inputs[2], options)};
  };
  if (x->nz) {
    STAND_IN_REQUIRE(family() == kA2 && x->dtype == kFloat32 && y->dtype == kInt32 && !offset);
    STAND_IN_REQUIRE(x->shape[1] % 256 == 0 && x->shape[2] % 64 == 0 && axis == -1);
    // The kernel never reads the scale or the rounding mode.
    compute = [](const Operands& in) {
      const Tensor one = reference::FromFloats({kFloat32, {1}}, {1});
      return std::vector{reference::Quantize(in[0], one, {}, {.dtype = kInt4, .nz = true})};
    };
  }
  return Plan({name, {x, scale, offset}, {y}, mode + std::to_string(sqrt_mode)}, compute, size,
              executor);
}

int PlanTransQuantParam(const char* name, In scale, In offset, int64_t mode, In y, uint64_t* size,
                        Executor** executor) {
  const auto is_vector = [](In tensor) {
    return tensor->dtype == kFloat32 && NumElements(tensor->shape) > 0 &&
           (tensor->rank() == 1 || (tensor->rank() == 2 && tensor->shape[0] == 1));
  };
  STAND_IN_REQUIRE(scale && y && family() >= k310P && OneOf(y->dtype, {kUint64, kInt64}));
  STAND_IN_REQUIRE(is_vector(scale) && (!offset || is_vector(offset)) && (mode == 0 || mode == 1));
  const auto compute = [mode](const Operands& in) {
    return std::vector{reference::TransQuantParam(in[0], in.inputs[1], mode)};
  };
  return Plan({name, {scale, offset}, {y}, std::to_string(mode)}, compute, size, executor);
}

}  // namespace

extern "C" {

int aclnnQuantizeGetWorkspaceSize(In x, In scales, In zero_points, int type, int32_t axis, In y,
                                  uint64_t* size, Executor** executor) {
  STAND_IN_REQUIRE(x && scales && y && family() >= k310P && !x->nz && !y->nz);
  STAND_IN_REQUIRE(IsFloat(x->dtype) && (family() != k310P || x->dtype == kFloat16));
  STAND_IN_REQUIRE(scales->dtype == x->dtype ||
                   (x->dtype == kFloat32 && scales->dtype == kFloat16));
  STAND_IN_REQUIRE(DTypeOf(type) == y->dtype && y->shape == x->shape);
  STAND_IN_REQUIRE(OneOf(y->dtype, {kInt8, kUint8, kInt32}) ||
                   (IsFloat8(y->dtype) && family() == k950));
  STAND_IN_REQUIRE(scales->rank() == 1 && (scales->shape[0] == 1 || RunsAlong(scales, x, axis)));
  if (zero_points != nullptr) {
    const DType dtype = zero_points->dtype;
    STAND_IN_REQUIRE(zero_points->shape == scales->shape);
    STAND_IN_REQUIRE((dtype == kBFloat16) == (x->dtype == kBFloat16));
    STAND_IN_REQUIRE(OneOf(dtype, {kInt8, kUint8, kInt32, kBFloat16}) ||
                     (dtype == kFloat32 && family() == k950));
  }
  const auto compute = [to = y->dtype, axis](const Operands& in) {
    return std::vector{reference::Quantize(in[0], in[1], in.inputs[2], {to, axis},
                                           {.quotient_ulps = family() == k950 ? 1 : 0})};
  };
  return Plan({"aclnnQuantize", {x, scales, zero_points}, {y}, std::to_string(axis)}, compute, size,
              executor);
}
STAND_IN_SECOND_PHASE(aclnnQuantize)

int aclnnAscendQuantGetWorkspaceSize(In x, In scale, In offset, bool sqrt_mode, const char* mode,
                                     int32_t type, In y, uint64_t* size, Executor** executor) {
  STAND_IN_REQUIRE(family() != k950);
  return PlanAscendQuant("aclnnAscendQuant", x, scale, offset, sqrt_mode, mode, type, -1, y, size,
                         executor);
}
STAND_IN_SECOND_PHASE(aclnnAscendQuant)

int aclnnAscendQuantV3GetWorkspaceSize(In x, In scale, In offset, bool sqrt_mode, const char* mode,
                                       int32_t type, int32_t axis, In y, uint64_t* size,
                                       Executor** executor) {
  return PlanAscendQuant("aclnnAscendQuantV3", x, scale, offset, sqrt_mode, mode, type, axis, y,
                         size, executor);
}
STAND_IN_SECOND_PHASE(aclnnAscendQuantV3)

int aclnnAscendAntiQuantGetWorkspaceSize(In x, In scale, In offset, int64_t type, bool sqrt_mode,
                                         In y, uint64_t* size, Executor** executor) {
  STAND_IN_REQUIRE(x && scale && y && family() >= k310P && !sqrt_mode);
  const DType from = CodeDType(x);
  STAND_IN_REQUIRE(from == kInt8 || (from == kInt4 && family() >= kA2) ||
                   (IsFloat8(from) && family() == k950 && release() >= 91));
  STAND_IN_REQUIRE(DTypeOf(type) == y->dtype && IsFloat(y->dtype) && y->dtype != kFloat32);
  STAND_IN_REQUIRE(HoldsCodesOf(x, y) && (!offset || Alike(offset, scale)));
  STAND_IN_REQUIRE(scale->dtype == kFloat32 ||
                   (scale->dtype == kBFloat16 && family() >= kA2 && IsInteger(from)));
  // Where both would fit, it takes the last axis.
  const int axis = RunsAlong(scale, y, -1) ? -1 : -2;
  STAND_IN_REQUIRE(family() == k950 && release() >= 91 ? RunsAlong(scale, y, axis)
                                                       : axis == -1 && scale->rank() == 1);

  const auto compute = [from, to = y->dtype, axis](const Operands& in) {
    std::optional<Tensor> zero_points = in.inputs[2];
    if (zero_points) {
      std::vector<float> negated = reference::FloatsOf(*zero_points);
      for (float& value : negated) value = -value;
      zero_points = reference::FromFloats(zero_points->spec, negated);
    }
    const Tensor values = reference::Dequantize(reference::Reinterpret(in[0], from), in[1],
                                                zero_points, {.axis = axis});
    return std::vector{numerics::Narrow(values, to, in.saturates)};
  };
  return Plan({"aclnnAscendAntiQuant", {x, scale, offset}, {y}}, compute, size, executor);
}
STAND_IN_SECOND_PHASE(aclnnAscendAntiQuant)

int aclnnAntiMxQuantGetWorkspaceSize(In x, In scale, int64_t axis, int64_t type, In y,
                                     uint64_t* size, Executor** executor) {
  STAND_IN_REQUIRE(x && scale && y && family() == k950 && (axis == -1 || axis == x->rank() - 1));
  STAND_IN_REQUIRE(IsFloat4(x->dtype) || OneOf(x->dtype, {kFloat8E4M3, kFloat8E5M2}));
  STAND_IN_REQUIRE(DTypeOf(type) == y->dtype && IsFloat(y->dtype) && y->shape == x->shape);
  STAND_IN_REQUIRE(scale->stored() == MxScalesOf(x->shape));
  const auto compute = [to = y->dtype](const Operands& in) {
    const Tensor values = reference::Dequantize(in[0], in[1], {});
    return std::vector{numerics::Narrow(values, to, /*saturates=*/true)};
  };
  return Plan({"aclnnAntiMxQuant", {x, scale}, {y}}, compute, size, executor);
}
STAND_IN_SECOND_PHASE(aclnnAntiMxQuant)

int aclnnTransQuantParamV2GetWorkspaceSize(In scale, In offset, In y, uint64_t* size,
                                           Executor** executor) {
  return PlanTransQuantParam("aclnnTransQuantParamV2", scale, offset, 0, y, size, executor);
}
STAND_IN_SECOND_PHASE(aclnnTransQuantParamV2)

int aclnnTransQuantParamV3GetWorkspaceSize(In scale, In offset, int64_t mode, In y, uint64_t* size,
                                           Executor** executor) {
  return PlanTransQuantParam("aclnnTransQuantParamV3", scale, offset, mode, y, size, executor);
}
STAND_IN_SECOND_PHASE(aclnnTransQuantParamV3)

}  // extern "C"

}  // namespace quantd::stand_in
