// The computations that turn each element into another on its own.
#include "base/status_macros.h"
#include "device/ascend/recipes/call_building.h"

namespace quantd::ascend {

absl::StatusOr<Recipe> MakeRecipe(const Convert& c, Target target) {
  const Cann& cann = target.cann;
  if (FormatDType(c.x) == FormatDType(c.y)) return Decline("a copy needs no kernel");
  if (c.saturate) return Decline("the cast kernel cannot saturate");
  QUANTD_RETURN_IF_ERROR(Require(target, Work::kCast, c.x, c.y));
  QUANTD_RETURN_IF_ERROR(Require(cann.cast));
  return [&](const Slab& slab) {
    SlabCursor cursor(slab);
    const Shape shape = {ElementsIn(slab, c.elements)};
    return std::vector{Call{.inputs = {cursor.Read(0, {c.x, shape})},
                            .outputs = {cursor.Write(0, {c.y, shape})},
                            .plan = [&](const Descriptors& t) {
                              return cann.cast.Plan(t.in[0], AclTypeOf(c.y), t.out[0]);
                            }}};
  };
}

absl::StatusOr<Recipe> MakeRecipe(const PackScales& c, Target target) {
  const Cann& cann = target.cann;
  QUANTD_RETURN_IF_ERROR(Require(target, Work::kPackScales, DType::kFloat32, DType::kInt64));
  QUANTD_RETURN_IF_ERROR(RequireFinite("scales", c.scales));
  QUANTD_RETURN_IF_ERROR(RequireFinite("offsets", c.offsets));
  // V2 only truncates.
  if (c.round_scale || !cann.trans_quant_param_v2) {
    QUANTD_RETURN_IF_ERROR(Require(cann.trans_quant_param_v3));
  }
  QUANTD_ASSIGN_OR_RETURN(const Resident scales, Resident::Of("scale", c.scales, DType::kFloat32));
  QUANTD_ASSIGN_OR_RETURN(const Resident offsets,
                          Resident::Of("offset", c.offsets, DType::kFloat32));
  const auto plan = [&](const Descriptors& t) {
    if (!cann.trans_quant_param_v3) {
      return cann.trans_quant_param_v2.Plan(t.in[0], t.in[1], t.out[0]);
    }
    return cann.trans_quant_param_v3.Plan(t.in[0], t.in[1], c.round_scale ? 1 : 0, t.out[0]);
  };
  return [&c, scales, offsets, plan](const Slab& slab) {
    const Shape shape = {ElementsIn(slab, c.elements)};
    // Unsigned is the type that every release takes, and the bits are the same.
    Call call = {.outputs = {SlabCursor(slab).Write(0, {DType::kUint64, shape})}, .plan = plan};
    scales.AddTo(call, shape, slab.first_unit * kSpanElements);
    offsets.AddTo(call, shape, slab.first_unit * kSpanElements);
    return std::vector{call};
  };
}

}  // namespace quantd::ascend
