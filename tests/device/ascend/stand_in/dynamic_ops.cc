// The operators of libopapi_nn.so that compute their own scales. Arguments that Quantd has no use
// for, such as group lists, are refused.
#include "tests/device/ascend/stand_in/aclnn.h"
#include "tests/device/ascend/stand_in/numerics.h"

namespace quantd::stand_in {
namespace {

using enum DType;
using enum Family;

bool IsHalf(DType dtype) { return IsFloat(dtype) && dtype != kFloat32; }
bool IsMxLimit(double limit) { return limit == 0 || (limit >= 6 && limit <= 12); }

int PlanFlatQuant(const char* name, In x, In p1, In p2, double clip_ratio, double limit, In y,
                  In scale, uint64_t* size, Executor** executor) {
  STAND_IN_REQUIRE(x && p1 && p2 && y && scale && family() >= kA2 && x->rank() == 3);
  const int64_t k = x->shape[0];
  const int64_t m = x->shape[1];
  const int64_t n = x->shape[2];
  STAND_IN_REQUIRE(k >= 1 && k <= 262144 && m <= 256 && n <= 256 && n % 2 == 0);
  STAND_IN_REQUIRE(IsHalf(x->dtype) && p1->stored() == TensorSpec{x->dtype, {m, m}});
  STAND_IN_REQUIRE(clip_ratio > 0 && clip_ratio <= 1 && IsMxLimit(limit));
  const bool mx = y->dtype == kFloat4E2M1;
  // Only the kernel for whole tiles skips an empty P2. The other reads it all the same.
  const bool may_skip = mx && release() >= 91 && m % 16 == 0 && n % 16 == 0;
  STAND_IN_REQUIRE(p2->dtype == x->dtype &&
                   (p2->shape == Shape{n, n} || (may_skip && p2->shape == Shape{0, 0})));
  if (mx) {
    STAND_IN_REQUIRE(family() == k950 && release() >= 90 && y->shape == Shape{k, m * n});
    STAND_IN_REQUIRE(scale->stored() == MxScalesOf(y->shape));
  } else {
    STAND_IN_REQUIRE(CodeDType(y) == kInt4 && HoldsCodesOf(y, x));
    STAND_IN_REQUIRE(scale->stored() == TensorSpec{kFloat32, {k}});
  }
  const auto compute = [=](const Operands& in) {
    const Tensor u = reference::KroneckerTransform(in[0], in[1], in[2]);
    if (!mx) return numerics::FlatQuantInt4(u, static_cast<float>(clip_ratio));
    const Tensor flat = reference::DTypeCast({{kFloat32, {k, m * n}}, u.bytes}, kBFloat16);
    return numerics::QuantizeMx(flat, kFloat4E2M1, {.limit = static_cast<float>(limit)});
  };
  return Plan({name, {x, p1, p2}, {y, scale}}, compute, size, executor);
}

int PlanRows(const char* name, In x, In smooth_scales, const std::string& mode, float limit, In y,
             In scale, In offset, uint64_t* size, Executor** executor) {
  STAND_IN_REQUIRE(x && y && scale && family() != kOther && x->rank() >= 2 && IsHalf(x->dtype));
  const DType to = CodeDType(y);
  STAND_IN_REQUIRE(to == kInt8 || (to == kInt4 && family() >= kA2) ||
                   (IsFloat8(to) && family() == k950));
  STAND_IN_REQUIRE(HoldsCodesOf(y, x) && (family() >= kA2 || x->shape.back() % 32 == 0));
  const bool by_columns = mode == "perchannel";
  STAND_IN_REQUIRE(mode == "pertoken" || (by_columns && release() >= 90 && !smooth_scales));
  Shape lines = x->shape;
  lines.erase(lines.end() - (by_columns ? 2 : 1));
  STAND_IN_REQUIRE(scale->stored() == TensorSpec{kFloat32, lines});
  STAND_IN_REQUIRE(!smooth_scales ||
                   smooth_scales->stored() == TensorSpec{x->dtype, {x->shape.back()}});
  STAND_IN_REQUIRE(!offset || (offset->stored() == scale->stored() && family() >= kA2 &&
                               IsInteger(to) && !smooth_scales));
  if (limit == 0 || to != kHiFloat8) limit = static_cast<float>(reference::Largest(to));
  const reference::BlockSize line = by_columns ? reference::BlockSize{x->shape.end()[-2], 1}
                                               : reference::BlockSize{1, x->shape.back()};
  const auto compute = [=, symmetric = offset == nullptr](const Operands& in) {
    const Tensor values = numerics::Narrow(in[0], in[0].spec.dtype, in.fault == Fault::kBlindToNaN);
    if (!symmetric) return numerics::QuantizeRanges(values, line, to, family());
    return numerics::QuantizeLines(values, in.inputs[1], line, to, limit, family());
  };
  Request request = {name, {x, smooth_scales}, {y, scale}, mode};
  if (offset != nullptr) request.outputs.push_back(offset);
  return Plan(request, compute, size, executor);
}

int PlanMx(const char* name, In x, int64_t axis, const std::string& mode, int64_t type,
           int64_t block, int64_t rule, double limit, double least_amax, In y, In scale,
           uint64_t* size, Executor** executor) {
  using enum reference::RoundMode;
  static const std::map<std::string, reference::RoundMode> modes = {
      {"rint", kNearest}, {"round", kTiesAway}, {"floor", kFloor}};
  STAND_IN_REQUIRE(x && y && scale && family() == k950 && IsFloat(x->dtype) && x->rank() <= 7);
  STAND_IN_REQUIRE(axis == -1 || (axis == -2 && x->rank() >= 2));
  STAND_IN_REQUIRE(block > 0 && block <= 1024 && block % 32 == 0);
  STAND_IN_REQUIRE(x->dtype != kFloat32 ||
                   (release() >= 91 && block == 32 && x->shape.end()[axis] >= 32));
  const DType to = y->dtype;
  STAND_IN_REQUIRE(IsFloat4(to) ? modes.contains(mode)
                                : OneOf(to, {kFloat8E4M3, kFloat8E5M2}) && mode == "rint");
  STAND_IN_REQUIRE(DTypeOf(type) == to && y->shape == x->shape);
  STAND_IN_REQUIRE(scale->stored() == MxScalesOf(x->shape, axis, block));
  STAND_IN_REQUIRE(rule == 0 || (rule == 1 && !IsFloat4(to)) ||
                   (rule == 2 && to == kFloat4E2M1 && block == 32));
  STAND_IN_REQUIRE(IsMxLimit(limit) && least_amax >= 0 && (least_amax == 0 || rule == 1));
  numerics::MxMode used = {.down = axis == -2,
                           .block = block,
                           .least_amax = static_cast<float>(least_amax),
                           .rounding = modes.at(mode)};
  if (rule == 1) used.limit = static_cast<float>(reference::Largest(to));
  if (rule == 2) used.limit = static_cast<float>(std::max(limit, 6.0));
  const auto compute = [to, used](const Operands& in) {
    return numerics::QuantizeMx(in[0], to, used);
  };
  const std::string key =
      mode + ToString(Shape{axis, block}) + std::to_string(used.limit) + std::to_string(least_amax);
  return Plan({name, {x}, {y, scale}, key}, compute, size, executor);
}

}  // namespace

extern "C" {

int aclnnFlatQuantGetWorkspaceSize(In x, In p1, In p2, double clip_ratio, In y, In scale,
                                   uint64_t* size, Executor** executor) {
  return PlanFlatQuant("aclnnFlatQuant", x, p1, p2, clip_ratio, 0, y, scale, size, executor);
}
STAND_IN_SECOND_PHASE(aclnnFlatQuant)

int aclnnFlatQuantV2GetWorkspaceSize(In x, In p1, In p2, double clip_ratio, double limit, In y,
                                     In scale, uint64_t* size, Executor** executor) {
  STAND_IN_REQUIRE(family() == k950);
  return PlanFlatQuant("aclnnFlatQuantV2", x, p1, p2, clip_ratio, limit, y, scale, size, executor);
}
STAND_IN_SECOND_PHASE(aclnnFlatQuantV2)

int aclnnFlatQuantV3GetWorkspaceSize(In x, In p1, In p2, In groups, double clip_ratio, double limit,
                                     int64_t group_type, In y, In scale, uint64_t* size,
                                     Executor** executor) {
  STAND_IN_REQUIRE(!groups && group_type >= 0 && group_type <= 2);
  return PlanFlatQuant("aclnnFlatQuantV3", x, p1, p2, clip_ratio, limit, y, scale, size, executor);
}
STAND_IN_SECOND_PHASE(aclnnFlatQuantV3)

int aclnnDynamicQuantGetWorkspaceSize(In x, In smooth_scales, In y, In scale, uint64_t* size,
                                      Executor** executor) {
  return PlanRows("aclnnDynamicQuant", x, smooth_scales, "pertoken", 0, y, scale, nullptr, size,
                  executor);
}
STAND_IN_SECOND_PHASE(aclnnDynamicQuant)

int aclnnDynamicQuantV2GetWorkspaceSize(In x, In smooth_scales, In groups, int64_t type, In y,
                                        In scale, In offset, uint64_t* size, Executor** executor) {
  STAND_IN_REQUIRE(y && DTypeOf(type) == y->dtype && !groups);
  return PlanRows("aclnnDynamicQuantV2", x, smooth_scales, "pertoken", 0, y, scale, offset, size,
                  executor);
}
STAND_IN_SECOND_PHASE(aclnnDynamicQuantV2)

int aclnnDynamicQuantV3GetWorkspaceSize(In x, In smooth_scales, In groups, int64_t type,
                                        bool symmetric, const char* mode, In y, In scale, In offset,
                                        uint64_t* size, Executor** executor) {
  STAND_IN_REQUIRE(family() == k950 && y && DTypeOf(type) == y->dtype && !groups);
  STAND_IN_REQUIRE(mode && symmetric == !offset);
  return PlanRows("aclnnDynamicQuantV3", x, smooth_scales, mode, 0, y, scale, offset, size,
                  executor);
}
STAND_IN_SECOND_PHASE(aclnnDynamicQuantV3)

int aclnnDynamicQuantV4GetWorkspaceSize(In x, In smooth_scales, In groups, int64_t type,
                                        bool symmetric, const char* mode, float limit, In y,
                                        In scale, In offset, uint64_t* size, Executor** executor) {
  STAND_IN_REQUIRE(family() == k950 && y && DTypeOf(type) == y->dtype && !groups && !offset);
  STAND_IN_REQUIRE(symmetric && mode && mode == std::string("pertoken"));
  STAND_IN_REQUIRE(limit >= 0 && limit <= 32768);
  return PlanRows("aclnnDynamicQuantV4", x, smooth_scales, mode, limit, y, scale, nullptr, size,
                  executor);
}
STAND_IN_SECOND_PHASE(aclnnDynamicQuantV4)

int aclnnDynamicBlockQuantGetWorkspaceSize(In x, double min_scale, const char* mode, int64_t type,
                                           int64_t rows, int64_t columns, In y, In scale,
                                           uint64_t* size, Executor** executor) {
  STAND_IN_REQUIRE(x && mode && y && scale && family() >= kA2 && min_scale >= 0);
  STAND_IN_REQUIRE(OneOf(x->rank(), {2, 3}) && NumElements(x->shape) > 0 && y->shape == x->shape);
  STAND_IN_REQUIRE(DTypeOf(type) == y->dtype);
  STAND_IN_REQUIRE(mode == std::string(y->dtype == kHiFloat8 ? "round" : "rint"));
  if (family() == kA2) {
    STAND_IN_REQUIRE(IsHalf(x->dtype) && y->dtype == kInt8 && rows == 1 && columns == 128);
  } else {
    STAND_IN_REQUIRE(IsFloat(x->dtype) && (y->dtype == kInt8 || IsFloat8(y->dtype)));
    STAND_IN_REQUIRE(release() >= 92 || (IsHalf(x->dtype) && y->dtype != kInt8 && rows != 64));
    STAND_IN_REQUIRE(release() >= 91 || x->rank() == 2);
    STAND_IN_REQUIRE(release() >= 90 || (rows <= 128 && columns == 128));
    STAND_IN_REQUIRE(OneOf<int64_t>(rows, {1, 64, 128, 256, 512}));
    STAND_IN_REQUIRE(OneOf<int64_t>(columns, {64, 128, 192, 256}));
  }
  Shape grid = x->shape;
  grid[x->rank() - 2] = CeilDiv(grid[x->rank() - 2], rows);
  grid.back() = CeilDiv(grid.back(), columns);
  STAND_IN_REQUIRE(scale->stored() == TensorSpec{kFloat32, grid});
  const auto compute = [=, to = y->dtype](const Operands& in) {
    return numerics::QuantizeBlocks(in[0], {rows, columns}, to, static_cast<float>(min_scale),
                                    family(), release());
  };
  return Plan({"aclnnDynamicBlockQuant",
               {x},
               {y, scale},
               ToString(Shape{rows, columns}) + std::to_string(min_scale)},
              compute, size, executor);
}
STAND_IN_SECOND_PHASE(aclnnDynamicBlockQuant)

int aclnnDynamicMxQuantGetWorkspaceSize(In x, int64_t axis, const char* mode, int64_t type,
                                        int64_t block, int64_t rule, In y, In scale, uint64_t* size,
                                        Executor** executor) {
  STAND_IN_REQUIRE(mode && rule != 2);
  return PlanMx("aclnnDynamicMxQuant", x, axis, mode, type, block, rule, 0, 0, y, scale, size,
                executor);
}
STAND_IN_SECOND_PHASE(aclnnDynamicMxQuant)

int aclnnDynamicMxQuantV2GetWorkspaceSize(In x, int64_t axis, const char* mode, int64_t type,
                                          int64_t block, int64_t rule, double limit, In y, In scale,
                                          uint64_t* size, Executor** executor) {
  STAND_IN_REQUIRE(mode);
  return PlanMx("aclnnDynamicMxQuantV2", x, axis, mode, type, block, rule, limit, 0, y, scale, size,
                executor);
}
STAND_IN_SECOND_PHASE(aclnnDynamicMxQuantV2)

int aclnnDynamicMxQuantV3GetWorkspaceSize(In x, int64_t axis, const char* mode, int64_t type,
                                          int64_t block, int64_t rule, double limit,
                                          double least_amax, In y, In scale, uint64_t* size,
                                          Executor** executor) {
  STAND_IN_REQUIRE(mode);
  return PlanMx("aclnnDynamicMxQuantV3", x, axis, mode, type, block, rule, limit, least_amax, y,
                scale, size, executor);
}
STAND_IN_SECOND_PHASE(aclnnDynamicMxQuantV3)

}  // extern "C"

}  // namespace quantd::stand_in
