#include <algorithm>

#include "base/status_macros.h"
#include "device/ascend/recipes/call_building.h"
#include "device/ascend/recipes/scale_check.h"

namespace quantd::ascend {
namespace {

constexpr int64_t kMostTokens = 262144;

// The int4 kernel holds the transformed token in float16. From this scale up, every value that
// rounds to more than code 0 is normal there.
constexpr float kLeastInt4Scale = 0x1p-13F;

bool IsMx(const FlatQuant& c) { return c.y == DType::kFloat4E2M1; }

absl::Status CheckSupport(const FlatQuant& c, Target target) {
  const Cann& cann = target.cann;
  QUANTD_RETURN_IF_ERROR(Require(target, Work::kFlatQuant, c.x, c.y));
  const bool has_limit = IsMx(c) && c.dst_type_max != 0;
  if (has_limit && !IsExactMxLimit(c.dst_type_max)) {
    return Decline("the kernel's scales are inexact for a dst_type_max of %g", c.dst_type_max);
  }
  constexpr int64_t kTile = 16;
  if (c.right.empty() && (c.rows % kTile != 0 || c.columns % kTile != 0)) {
    return Decline("the kernel skips kronecker_p2 only if M and N are multiples of %d", kTile);
  }
  if (cann.flat_quant_v3) return absl::OkStatus();
  return has_limit || c.right.empty() ? Require(cann.flat_quant_v2) : Require(cann.flat_quant);
}

// No group list is passed: tokens past the active ones never reach the device.
Planned Plan(const FlatQuant& c, const Cann& cann, const Descriptors& t) {
  const double limit = IsMx(c) ? c.dst_type_max : 0;
  if (cann.flat_quant_v3) {
    return cann.flat_quant_v3.Plan(t.in[0], t.in[1], t.in[2], nullptr, c.clip_ratio, limit,
                                   /*group list type*/ 0, t.out[0], t.out[1]);
  }
  // V2 is for the chips that have MX output.
  if (cann.flat_quant_v2 && IsMx(c)) {
    return cann.flat_quant_v2.Plan(t.in[0], t.in[1], t.in[2], c.clip_ratio, limit, t.out[0],
                                   t.out[1]);
  }
  return cann.flat_quant.Plan(t.in[0], t.in[1], t.in[2], c.clip_ratio, t.out[0], t.out[1]);
}

// The next `tokens` of a slab, without the matrices.
Call NextTokens(const FlatQuant& c, int64_t tokens, SlabCursor& cursor) {
  const int64_t width = c.rows * c.columns;
  Call call = {.inputs = {cursor.Read(0, {c.x, {tokens, c.rows, c.columns}})}};
  ScaleCheck check = {.values_dtype = c.x, .mixes_rows = true};
  if (IsMx(c)) {
    check.scale_dtype = DType::kFloat8E8M0;
    check.grid = BlockGrid::Mx(tokens, width);
    call.outputs = {cursor.Write(0, {c.y, {tokens, width}}),
                    cursor.Write(1, {check.scale_dtype, {tokens, check.grid.units_per_band(), 2}})};
  } else {
    check.grid = BlockGrid::Rows(tokens, width);
    check.least = kLeastInt4Scale;
    call.outputs = {cursor.Write(0, {c.y, {tokens, c.rows, c.columns}}),
                    cursor.Write(1, {check.scale_dtype, {tokens}})};
  }
  call.check = OnOutputScales(check);
  return call;
}

}  // namespace

absl::StatusOr<Recipe> MakeRecipe(const FlatQuant& c, Target target) {
  QUANTD_RETURN_IF_ERROR(CheckSupport(c, target));
  QUANTD_ASSIGN_OR_RETURN(const Resident left, Resident::Of("kronecker_p1", c.left, c.x));
  QUANTD_ASSIGN_OR_RETURN(const Resident right, Resident::Of("kronecker_p2", c.right, c.x));
  return [&c, &cann = target.cann, left, right](const Slab& slab) {
    SlabCursor cursor(slab);
    std::vector<Call> calls;
    const int64_t right_size = c.right.empty() ? 0 : c.columns;
    for (int64_t active = std::min(slab.num_units, c.active_tokens - slab.first_unit); active > 0;
         active -= kMostTokens) {
      Call& call = calls.emplace_back(NextTokens(c, std::min(active, kMostTokens), cursor));
      left.AddTo(call, {c.rows, c.rows});
      right.AddTo(call, {right_size, right_size});
      call.plan = [&](const Descriptors& t) { return Plan(c, cann, t); };
    }
    cursor.WriteZeros();
    return calls;
  };
}

}  // namespace quantd::ascend
