// The computations that find a scale for each row or block, and the one that undoes them.
#include <algorithm>
#include <optional>

#include "base/status_macros.h"
#include "device/ascend/recipes/call_building.h"
#include "device/ascend/recipes/rectangles.h"
#include "device/ascend/recipes/scale_check.h"

namespace quantd::ascend {
namespace {

absl::Status DefaultLimitOnly(float dst_type_max) {
  return Decline("the kernel cannot scale to a dst_type_max of %g", dst_type_max);
}

// The kernels know no floor, so their result stands only where every scale is above it.
std::function<absl::Status(const StagedBytes&)> CheckOf(const BlockQuantize& c,
                                                        const BlockGrid& grid) {
  return OnOutputScales(
      {.values_dtype = c.x, .scale_dtype = c.scales.dtype, .grid = grid, .floor = c.scale_floor});
}

absl::StatusOr<Recipe> QuantizeRows(const BlockQuantize& c, Target target) {
  const Cann& cann = target.cann;
  const Chip& chip = target.chip;
  const int64_t columns = c.scales.grid.columns;
  QUANTD_RETURN_IF_ERROR(Require(chip, Work::kQuantizeRows, c.x, c.y));
  if (columns == 0) return Decline("the kernel writes no scale for an empty row");
  if (columns % chip.row_multiple != 0) {
    return Decline("the %s takes rows of a multiple of %d elements, not of %d", chip.family,
                   chip.row_multiple, columns);
  }
  if (!c.smooth_scales.empty() && !chip.smooths_rows) {
    return Decline("the %s ignores smooth_scales", chip.family);
  }
  QUANTD_ASSIGN_OR_RETURN(const Resident smooth_scales,
                          Resident::Of("smooth_scales", c.smooth_scales, c.x));

  std::function<Planned(const Descriptors&)> plan;
  if (c.dst_type_max != LargestValue(c.y)) {
    if (c.y != DType::kHiFloat8 || c.dst_type_max < 1 || c.dst_type_max > HiFloat8::kMax) {
      return DefaultLimitOnly(c.dst_type_max);
    }
    QUANTD_RETURN_IF_ERROR(Require(cann.dynamic_quant_v4));
    plan = [&](const Descriptors& t) {
      return cann.dynamic_quant_v4.Plan(t.in[0], t.in[1], nullptr, AclTypeOf(c.y),
                                        /*symmetric*/ true, "pertoken", c.dst_type_max, t.out[0],
                                        t.out[1], nullptr);
    };
  } else if (c.y == DType::kInt8) {
    QUANTD_RETURN_IF_ERROR(Require(cann.dynamic_quant));
    plan = [&](const Descriptors& t) {
      return cann.dynamic_quant.Plan(t.in[0], t.in[1], t.out[0], t.out[1]);
    };
  } else {
    QUANTD_RETURN_IF_ERROR(Require(cann.dynamic_quant_v2));
    plan = [&](const Descriptors& t) {
      return cann.dynamic_quant_v2.Plan(t.in[0], t.in[1], nullptr, AclTypeOf(c.y), t.out[0],
                                        t.out[1], nullptr);
    };
  }

  return [&c, columns, smooth_scales, plan](const Slab& slab) {
    SlabCursor cursor(slab);
    const int64_t rows = slab.num_units;
    Call call = {.inputs = {cursor.Read(0, {c.x, {rows, columns}})},
                 .outputs = {cursor.Write(0, {c.y, {rows, columns}}),
                             cursor.Write(1, {c.scales.dtype, {rows}})},
                 .plan = plan,
                 .check = CheckOf(c, BlockGrid::Rows(rows, columns))};
    smooth_scales.AddTo(call, {columns});
    return std::vector{call};
  };
}

// The size among `sizes` that cuts `extent` as `block` does. Any that covers it is as good as
// another.
std::optional<int64_t> KernelBlockSize(absl::Span<const int64_t> sizes, int64_t block,
                                       int64_t extent) {
  for (const int64_t size : sizes) {
    if (std::min(size, extent) == block) return size;
  }
  return std::nullopt;
}

absl::StatusOr<Recipe> QuantizeBlocks(const BlockQuantize& c, Target target) {
  const Cann& cann = target.cann;
  const Chip& chip = target.chip;
  const BlockGrid& whole = c.scales.grid;
  QUANTD_RETURN_IF_ERROR(Require(chip, Work::kQuantizeBlocks, c.x, c.y));
  QUANTD_RETURN_IF_ERROR(Require(cann.block_quant));
  if (c.dst_type_max != LargestValue(c.y)) return DefaultLimitOnly(c.dst_type_max);
  if (!c.smooth_scales.empty()) return Decline("the block kernel takes no smooth_scales");
  const auto height = KernelBlockSize(chip.block_rows, whole.block_rows, whole.rows);
  const auto width = KernelBlockSize(chip.block_columns, whole.block_columns, whole.columns);
  if (!height || !width) {
    return Decline("the %s has no blocks of %d x %d", chip.family, whole.block_rows,
                   whole.block_columns);
  }
  const auto plan = [&c, &cann, height, width](const Descriptors& t) {
    return cann.block_quant.Plan(t.in[0], /*min scale*/ 0,
                                 c.y == DType::kHiFloat8 ? "round" : "rint", AclTypeOf(c.y),
                                 *height, *width, t.out[0], t.out[1]);
  };

  return [&c, &whole, plan](const Slab& slab) {
    SlabCursor cursor(slab);
    std::vector<Call> calls;
    for (const Rectangle& bands :
         Rectangles(slab.first_unit, slab.num_units, whole.bands_per_batch())) {
      BlockGrid grid = whole;
      grid.batches = bands.outer;
      grid.rows = std::min(bands.channels * whole.block_rows,
                           whole.rows - bands.first_channel * whole.block_rows);
      Shape shape = {grid.rows, grid.columns};
      Shape scale_shape = {bands.channels, grid.blocks_per_band};
      if (grid.batches > 1) {
        shape.insert(shape.begin(), grid.batches);
        scale_shape.insert(scale_shape.begin(), grid.batches);
      }
      calls.push_back({.inputs = {cursor.Read(0, {c.x, shape})},
                       .outputs = {cursor.Write(0, {c.y, shape}),
                                   cursor.Write(1, {c.scales.dtype, scale_shape})},
                       .plan = plan,
                       .check = CheckOf(c, grid)});
    }
    return calls;
  };
}

// A slab's pairs of blocks, as the rows of a few matrices.
std::vector<BlockGrid> MxParts(const Slab& slab, const BlockGrid& whole) {
  std::vector<BlockGrid> parts;
  for (const Rectangle& pairs :
       Rectangles(slab.first_unit, slab.num_units, whole.units_per_band())) {
    const int64_t rest_of_row = whole.columns - pairs.first_channel * kMxPair;
    parts.push_back(BlockGrid::Mx(pairs.outer, std::min(pairs.channels * kMxPair, rest_of_row)));
  }
  return parts;
}

TensorSpec ValuesOf(const BlockGrid& mx, DType dtype) { return {dtype, {mx.rows, mx.columns}}; }
TensorSpec ScalesOf(const BlockGrid& mx) {
  return {DType::kFloat8E8M0, {mx.rows, mx.units_per_band(), 2}};
}

absl::StatusOr<Recipe> QuantizeMx(const BlockQuantize& c, Target target) {
  constexpr int64_t kOcpRule = 0;
  constexpr int64_t kLimitRule = 2;
  const Cann& cann = target.cann;
  QUANTD_RETURN_IF_ERROR(Require(target.chip, Work::kQuantizeMx, c.x, c.y));
  QUANTD_RETURN_IF_ERROR(Require(cann.mx_quant));
  // A slab may hold nothing but the last pair of a row.
  if (const int64_t tail = c.scales.grid.columns % kMxPair;
      c.x == DType::kFloat32 && 0 < tail && tail < kMxBlock) {
    return Decline("the kernel takes at least %d float32 values, and these rows end in %d",
                   kMxBlock, tail);
  }
  if (c.dst_type_max != 0) {
    // The kernel rounds any other amax to bfloat16.
    if (c.x != DType::kBFloat16 || c.y != DType::kFloat4E2M1 || !IsExactMxLimit(c.dst_type_max)) {
      return DefaultLimitOnly(c.dst_type_max);
    }
    QUANTD_RETURN_IF_ERROR(Require(cann.mx_quant_v2));
  }
  const auto plan = [&](const Descriptors& t) {
    if (c.dst_type_max == 0) {
      return cann.mx_quant.Plan(t.in[0], -1, "rint", AclTypeOf(c.y), kMxBlock, kOcpRule, t.out[0],
                                t.out[1]);
    }
    return cann.mx_quant_v2.Plan(t.in[0], -1, "rint", AclTypeOf(c.y), kMxBlock, kLimitRule,
                                 c.dst_type_max, t.out[0], t.out[1]);
  };
  return [&c, plan](const Slab& slab) {
    SlabCursor cursor(slab);
    std::vector<Call> calls;
    for (const BlockGrid& part : MxParts(slab, c.scales.grid)) {
      calls.push_back(
          {.inputs = {cursor.Read(0, ValuesOf(part, c.x))},
           .outputs = {cursor.Write(0, ValuesOf(part, c.y)), cursor.Write(1, ScalesOf(part))},
           .plan = plan,
           .check = CheckOf(c, part)});
    }
    return calls;
  };
}

absl::StatusOr<Recipe> DequantizeMx(const BlockDequantize& c, Target target) {
  const Cann& cann = target.cann;
  QUANTD_RETURN_IF_ERROR(Require(target.chip, Work::kDequantizeMx, c.x, c.y));
  QUANTD_RETURN_IF_ERROR(Require(cann.anti_mx_quant));
  return [&](const Slab& slab) {
    SlabCursor cursor(slab);
    std::vector<Call> calls;
    for (const BlockGrid& part : MxParts(slab, c.scales.grid)) {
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

}  // namespace

absl::StatusOr<Recipe> MakeRecipe(const BlockQuantize& c, Target target) {
  const BlockScales& scales = c.scales;
  if ((scales.is_mx() && !scales.is_standard_mx()) || !c.group_ends.empty() || c.scale_ceiling ||
      c.amax_floor != 0 || c.rounding != Rounding::kNearest) {
    return Decline("there is no recipe for this mode");
  }
  if (scales.is_mx()) return QuantizeMx(c, target);
  if (scales.dtype != DType::kFloat32) return Decline("the kernel writes float32 scales only");
  if (scales.zero_points) return Decline("the kernel chooses no whole zero points");
  if (scales.global_scale != 1) return Decline("the kernel has no global_scale");
  return scales.grid.is_by_rows() ? QuantizeRows(c, target) : QuantizeBlocks(c, target);
}

absl::StatusOr<Recipe> MakeRecipe(const BlockDequantize& c, Target target) {
  if (c.scales.global_scale != 1) return Decline("the kernel has no global_scale");
  if (c.scales.is_mx() && !c.scales.is_standard_mx())
    return Decline("there is no recipe for this mode");
  return c.scales.is_mx() ? DequantizeMx(c, target) : DequantizeRuns(c, target);
}

}  // namespace quantd::ascend
