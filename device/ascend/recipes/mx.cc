// Quantizing to MX blocks, and back.
#include <algorithm>

#include "base/status_macros.h"
#include "device/ascend/recipes/call_building.h"
#include "device/ascend/recipes/rectangles.h"
#include "device/ascend/recipes/scale_check.h"

namespace quantd::ascend {
namespace {

// The kernel's ways to choose a scale, by their scale_alg.
enum class Rule : uint8_t { kOcp = 0, kFitFloat8 = 1, kFitLimit = 2 };

// Flooring takes the least negative value to a code of its own, so none may underflow on the way.
// The quotient of these two is normal.
constexpr float kLeastFlooredValue = 0x1p-90F;
constexpr float kLargestFlooredScale = 0x1p30F;

// Along the axis that the blocks run on.
int64_t BlockLength(const BlockGrid& grid) {
  return grid.in_pairs ? grid.block_columns : grid.block_rows;
}
int64_t AxisLength(const BlockGrid& grid) { return grid.in_pairs ? grid.columns : grid.rows; }

// A slab's pairs of blocks or of bands, as a few whole tensors.
std::vector<BlockGrid> PartsOf(const Slab& slab, const BlockGrid& whole) {
  const int64_t block = BlockLength(whole);
  std::vector<BlockGrid> parts;
  for (const Rectangle& pairs :
       Rectangles(slab.first_unit, slab.num_units, CeilDiv(AxisLength(whole), 2 * block))) {
    const int64_t length =
        std::min(pairs.channels * 2 * block, AxisLength(whole) - pairs.first_channel * 2 * block);
    parts.push_back(whole.in_pairs ? BlockGrid::Mx(pairs.outer, length, block)
                                   : BlockGrid::MxDown(pairs.outer, length, whole.columns, block));
  }
  return parts;
}

TensorSpec ValuesOf(const BlockGrid& part, DType dtype) {
  if (part.in_pairs) return {dtype, {part.rows, part.columns}};
  return {dtype, {part.batches, part.rows, part.columns}};
}

TensorSpec ScalesOf(const BlockGrid& part) {
  if (part.in_pairs) return {DType::kFloat8E8M0, {part.rows, part.units_per_band(), 2}};
  return {DType::kFloat8E8M0, {part.batches, part.units_per_batch(), part.columns, 2}};
}

absl::Status CheckLayout(const BlockQuantize& c) {
  const BlockGrid& grid = c.scales.grid;
  if (!grid.in_pairs && !grid.bands_in_pairs)
    return Decline("the kernel for tiles repeats each scale for every row and column of its tile");
  if (c.x != DType::kFloat32) return absl::OkStatus();
  if (BlockLength(grid) != kMxBlock)
    return Decline("the kernel takes float32 in blocks of %d, not %d", kMxBlock, BlockLength(grid));
  // A slab may hold nothing but the last pair.
  if (const int64_t tail = AxisLength(grid) % kMxPair; 0 < tail && tail < kMxBlock) {
    return Decline("the kernel takes at least %d float32 values, and this axis ends in %d",
                   kMxBlock, tail);
  }
  return absl::OkStatus();
}

absl::StatusOr<Rule> RuleFor(const BlockQuantize& c) {
  // The kernel multiplies an amax by the rounded reciprocal of 448 or 57344. For these two, that
  // takes no float32 across a power of two.
  if (BitsOf(c.y) == 8 && c.dst_type_max == LargestValue(c.y)) return Rule::kFitFloat8;
  if (c.amax_floor != 0) {
    return Decline(
        "the kernel takes max_low_bound only with an 8-bit float's largest value as dst_type_max");
  }
  if (c.dst_type_max == 0) return Rule::kOcp;
  // The kernel rounds any other amax to bfloat16.
  if (c.x == DType::kBFloat16 && c.y == DType::kFloat4E2M1 && IsExactMxLimit(c.dst_type_max) &&
      BlockLength(c.scales.grid) == kMxBlock) {
    return Rule::kFitLimit;
  }
  return Decline("the kernel cannot scale these blocks to a dst_type_max of %g", c.dst_type_max);
}

Planned Plan(const BlockQuantize& c, Rule rule, const Cann& cann, const Descriptors& t) {
  const int64_t axis = c.scales.grid.in_pairs ? -1 : -2;
  const char* mode = "rint";
  if (c.rounding != Rounding::kNearest) mode = c.rounding == Rounding::kFloor ? "floor" : "round";
  const auto plan = [&](const auto& op, auto... limits) {
    return op.Plan(t.in[0], axis, mode, AclTypeOf(c.y), BlockLength(c.scales.grid),
                   static_cast<int64_t>(rule), limits..., t.out[0], t.out[1]);
  };
  if (c.amax_floor != 0) return plan(cann.mx_quant_v3, /*type max*/ 0.0, c.amax_floor);
  return rule == Rule::kFitLimit ? plan(cann.mx_quant_v2, c.dst_type_max) : plan(cann.mx_quant);
}

}  // namespace

absl::StatusOr<Recipe> QuantizeMx(const BlockQuantize& c, Target target) {
  const Cann& cann = target.cann;
  QUANTD_RETURN_IF_ERROR(Require(target, Work::kQuantizeMx, c.x, c.y));
  QUANTD_RETURN_IF_ERROR(Require(cann.mx_quant));
  QUANTD_RETURN_IF_ERROR(CheckLayout(c));
  QUANTD_ASSIGN_OR_RETURN(const Rule rule, RuleFor(c));
  if (rule == Rule::kFitLimit) QUANTD_RETURN_IF_ERROR(Require(cann.mx_quant_v2));
  if (c.amax_floor != 0) QUANTD_RETURN_IF_ERROR(Require(cann.mx_quant_v3));
  return [&c, &cann, rule](const Slab& slab) {
    SlabCursor cursor(slab);
    std::vector<Call> calls;
    for (const BlockGrid& part : PartsOf(slab, c.scales.grid)) {
      ScaleCheck check = {c.x, DType::kFloat8E8M0, part};
      if (c.rounding == Rounding::kFloor) {
        check.most = kLargestFlooredScale;
        check.least_value = kLeastFlooredValue;
      }
      calls.push_back(
          {.inputs = {cursor.Read(0, ValuesOf(part, c.x))},
           .outputs = {cursor.Write(0, ValuesOf(part, c.y)), cursor.Write(1, ScalesOf(part))},
           .plan = [&c, &cann, rule](const Descriptors& t) { return Plan(c, rule, cann, t); },
           .check = OnOutputScales(check)});
    }
    return calls;
  };
}

absl::StatusOr<Recipe> DequantizeMx(const BlockDequantize& c, Target target) {
  const Cann& cann = target.cann;
  QUANTD_RETURN_IF_ERROR(Require(target, Work::kDequantizeMx, c.x, c.y));
  QUANTD_RETURN_IF_ERROR(Require(cann.anti_mx_quant));
  if (!c.scales.is_standard_mx())
    return Decline("the kernel takes only blocks of %d along the last axis", kMxBlock);
  return [&](const Slab& slab) {
    SlabCursor cursor(slab);
    std::vector<Call> calls;
    for (const BlockGrid& part : PartsOf(slab, c.scales.grid)) {
      ScaleCheck check = {c.x, DType::kFloat8E8M0, part};
      // The kernel saturates where the definition gives infinity.
      if (c.y == DType::kFloat16) check.most = Float16::kMax / LargestValue(c.x);
      calls.push_back(
          {.inputs = {cursor.Read(0, ValuesOf(part, c.x)), cursor.Read(1, ScalesOf(part))},
           .outputs = {cursor.Write(0, ValuesOf(part, c.y))},
           .plan =
               [&](const Descriptors& t) {
                 return cann.anti_mx_quant.Plan(t.in[0], t.in[1], -1, AclTypeOf(c.y), t.out[0]);
               },
           .check =
               [check](const StagedBytes& staged) { return check(staged.in[0], staged.in[1]); }});
    }
    return calls;
  };
}

}  // namespace quantd::ascend
