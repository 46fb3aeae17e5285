// The computations that find a float32 scale for each row, column or block.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <optional>

#include "base/status_macros.h"
#include "device/ascend/recipes/call_building.h"
#include "device/ascend/recipes/rectangles.h"
#include "device/ascend/recipes/scale_check.h"

namespace quantd::ascend {
namespace {

using Planner = std::function<Planned(const Descriptors&)>;

// The A2 keeps the scale of a range at 1e-12 or more, and the 950 divides by a scale of 0.
constexpr float kLeastRangeScale = 0x1p-39F;
// The last bit of a scale moves x / scale + zero_point in proportion to the zero point.
constexpr float kLargestZeroPoint = 4096;

absl::Status DefaultLimitOnly(float dst_type_max) {
  return Decline("the kernel cannot scale to a dst_type_max of %g", dst_type_max);
}

// The kernels know no floor, so their result stands only where every scale is above it.
ScaleCheck CheckOf(const BlockQuantize& c, const BlockGrid& grid) {
  return {.values_dtype = c.x, .grid = grid, .floor = c.scale_floor};
}

absl::Status CheckZeroPoints(const uint8_t* zero_points, int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    float zero_point = 0;
    std::memcpy(&zero_point, zero_points + i * sizeof(float), sizeof(float));
    if (!(std::abs(zero_point) <= kLargestZeroPoint)) {
      return Decline("a zero point is %g, and the kernel is accurate only within %g of 0",
                     zero_point, kLargestZeroPoint);
    }
  }
  return absl::OkStatus();
}

// Takes the oldest version of aclnnDynamicQuant that can say it.
absl::StatusOr<Planner> PlannerFor(const BlockQuantize& c, Target target, Work work) {
  const Cann& cann = target.cann;
  const bool symmetric = !c.scales.zero_points;
  const int32_t type = AclTypeOf(c.y);
  QUANTD_RETURN_IF_ERROR(Require(target, work, c.x, c.y));
  if (!symmetric) QUANTD_RETURN_IF_ERROR(Require(target, Work::kQuantizeRanges, c.x, c.y));

  if (symmetric && c.dst_type_max != LargestValue(c.y)) {
    if (work != Work::kQuantizeRows || c.y != DType::kHiFloat8 || c.dst_type_max < 1 ||
        c.dst_type_max > HiFloat8::kMax) {
      return DefaultLimitOnly(c.dst_type_max);
    }
    QUANTD_RETURN_IF_ERROR(Require(cann.dynamic_quant_v4));
    return [&c, &cann, type](const Descriptors& t) {
      return cann.dynamic_quant_v4.Plan(t.in[0], t.in[1], nullptr, type, /*symmetric*/ true,
                                        "pertoken", c.dst_type_max, t.out[0], t.out[1], nullptr);
    };
  }
  if (work == Work::kQuantizeColumns) {
    QUANTD_RETURN_IF_ERROR(Require(cann.dynamic_quant_v3));
    return [&cann, type, symmetric](const Descriptors& t) {
      return cann.dynamic_quant_v3.Plan(t.in[0], nullptr, nullptr, type, symmetric, "perchannel",
                                        t.out[0], t.out[1], t.out[2]);
    };
  }
  if (symmetric && c.y == DType::kInt8) {
    QUANTD_RETURN_IF_ERROR(Require(cann.dynamic_quant));
    return [&cann](const Descriptors& t) {
      return cann.dynamic_quant.Plan(t.in[0], t.in[1], t.out[0], t.out[1]);
    };
  }
  QUANTD_RETURN_IF_ERROR(Require(cann.dynamic_quant_v2));
  return [&cann, type](const Descriptors& t) {
    return cann.dynamic_quant_v2.Plan(t.in[0], t.in[1], nullptr, type, t.out[0], t.out[1],
                                      t.out[2]);
  };
}

// The next part of a slab, which `grid` cuts into whole rows or whole columns.
Call NextLines(const BlockQuantize& c, const BlockGrid& grid, const Shape& shape,
               const Shape& scale_shape, SlabCursor& cursor) {
  const TensorSpec scales = {DType::kFloat32, scale_shape};
  ScaleCheck check = CheckOf(c, grid);
  Call call = {.inputs = {cursor.Read(0, {c.x, shape})},
               .outputs = {cursor.Write(0, {c.y, shape}), cursor.Write(1, scales)},
               .check = OnOutputScales(check)};
  if (!c.scales.zero_points) return call;
  call.outputs.push_back(cursor.Write(2, scales));
  check.least = kLeastRangeScale;
  check.takes_zero_blocks = false;
  call.check = [check, count = scales.num_elements()](const StagedBytes& staged) {
    QUANTD_RETURN_IF_ERROR(check(staged.in[0], staged.out[1]));
    return CheckZeroPoints(staged.out[2], count);
  };
  return call;
}

absl::StatusOr<Recipe> QuantizeRows(const BlockQuantize& c, Target target) {
  const Chip& chip = target.chip;
  const int64_t columns = c.scales.grid.columns;
  QUANTD_ASSIGN_OR_RETURN(const Planner plan, PlannerFor(c, target, Work::kQuantizeRows));
  if (columns % chip.row_multiple != 0) {
    return Decline("the %s takes rows of a multiple of %d elements, not of %d", chip.family,
                   chip.row_multiple, columns);
  }
  if (!c.smooth_scales.empty() && !chip.smooths_rows) {
    return Decline("the %s ignores smooth_scales", chip.family);
  }
  QUANTD_ASSIGN_OR_RETURN(const Resident smooth_scales,
                          Resident::Of("smooth_scales", c.smooth_scales, c.x));

  // A slab meets few groups, so each gets a call of its own, with only its factors.
  return [&c, columns, smooth_scales, plan](const Slab& slab) {
    SlabCursor cursor(slab);
    std::vector<Call> calls;
    const int64_t end = slab.first_unit + slab.num_units;
    for (int64_t row = slab.first_unit; row < end;) {
      const auto group = std::ranges::upper_bound(c.group_ends, row);
      const int64_t rows = (group == c.group_ends.end() ? end : std::min(*group, end)) - row;
      Call& call = calls.emplace_back(
          NextLines(c, BlockGrid::Rows(rows, columns), {rows, columns}, {rows}, cursor));
      call.plan = plan;
      smooth_scales.AddTo(call, {columns}, (group - c.group_ends.begin()) * columns);
      row += rows;
    }
    return calls;
  };
}

absl::StatusOr<Recipe> QuantizeColumns(const BlockQuantize& c, Target target) {
  QUANTD_ASSIGN_OR_RETURN(const Planner plan, PlannerFor(c, target, Work::kQuantizeColumns));
  return [&c, plan](const Slab& slab) {
    SlabCursor cursor(slab);
    BlockGrid grid = c.scales.grid;
    grid.batches = slab.num_units;
    Call call = NextLines(c, grid, {grid.batches, grid.rows, grid.columns},
                          {grid.batches, grid.columns}, cursor);
    call.plan = plan;
    return std::vector{call};
  };
}

// The size among `sizes` that cuts `extent` as `block` does. Any that covers it is as good as
// another, so this takes the one that came first.
BlockSize KernelBlockSize(absl::Span<const BlockSize> sizes, int64_t block, int64_t extent) {
  BlockSize best = {0, Release::kNever};
  for (const BlockSize& size : sizes) {
    if (std::min(size.size, extent) == block && size.since < best.since) best = size;
  }
  return best;
}

absl::StatusOr<Recipe> QuantizeBlocks(const BlockQuantize& c, Target target) {
  const Cann& cann = target.cann;
  const Chip& chip = target.chip;
  BlockGrid whole = c.scales.grid;
  QUANTD_RETURN_IF_ERROR(Require(target, Work::kQuantizeBlocks, c.x, c.y));
  QUANTD_RETURN_IF_ERROR(Require(cann.block_quant));
  if (c.scales.zero_points)
    return Decline("the kernels choose zero points for whole rows or columns only");
  if (c.dst_type_max != LargestValue(c.y)) return DefaultLimitOnly(c.dst_type_max);
  if (!c.smooth_scales.empty()) return Decline("the block kernel takes no smooth_scales");
  const BlockSize height = KernelBlockSize(chip.block_rows, whole.block_rows, whole.rows);
  const BlockSize width = KernelBlockSize(chip.block_columns, whole.block_columns, whole.columns);
  QUANTD_RETURN_IF_ERROR(
      Require(target, std::max(height.since, width.since),
              absl::StrFormat("takes blocks of %d x %d", whole.block_rows, whole.block_columns)));
  // Matrices of whole blocks are as good as one tall matrix.
  if (whole.rows % height.size == 0) whole.rows *= std::exchange(whole.batches, 1);
  if (whole.batches > 1) {
    QUANTD_RETURN_IF_ERROR(
        Require(target, chip.batches_blocks, "takes several matrices with ragged blocks"));
  }

  ScaleCheck check = CheckOf(c, whole);
  // A ceiling can hide an infinity too.
  if (c.scale_ceiling || !target.Has(chip.block_scales_show_nan)) check.least_value = 0;
  if (c.scale_ceiling && (*c.scale_ceiling < check.least || *c.scale_ceiling > check.most)) {
    return Decline("the kernel takes a scale_ceiling from %g to %g, not %g", check.least,
                   check.most, *c.scale_ceiling);
  }
  // In spite of its name, it bounds the scale's reciprocal.
  const float min_scale = c.scale_ceiling ? 1 / *c.scale_ceiling : 0;
  const auto plan = [&c, &cann, min_scale, height, width](const Descriptors& t) {
    return cann.block_quant.Plan(t.in[0], min_scale, c.y == DType::kHiFloat8 ? "round" : "rint",
                                 AclTypeOf(c.y), height.size, width.size, t.out[0], t.out[1]);
  };

  return [&c, whole, check, plan](const Slab& slab) {
    SlabCursor cursor(slab);
    std::vector<Call> calls;
    for (const Rectangle& bands :
         Rectangles(slab.first_unit, slab.num_units, whole.bands_per_batch())) {
      ScaleCheck part = check;
      BlockGrid& grid = part.grid;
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
                       .check = OnOutputScales(part)});
    }
    return calls;
  };
}

}  // namespace

absl::StatusOr<Recipe> MakeRecipe(const BlockQuantize& c, Target target) {
  const auto& [grid, dtype, zero_points, global_scale] = c.scales;
  if (c.scales.is_mx()) return QuantizeMx(c, target);
  if (dtype != DType::kFloat32) return Decline("the kernel writes float32 scales only");
  if (zero_points && zero_points != DType::kFloat32)
    return Decline("the kernel chooses no whole zero points");
  if (global_scale != 1) return Decline("the kernel has no global_scale");
  if (grid.columns == 0) return Decline("the kernel writes no scale for an empty row");
  // Only the block kernel has a ceiling.
  if (c.scale_ceiling) return QuantizeBlocks(c, target);
  if (grid.is_by_rows()) return QuantizeRows(c, target);
  const bool is_by_columns = grid.block_rows == grid.rows && grid.block_columns == 1;
  return is_by_columns ? QuantizeColumns(c, target) : QuantizeBlocks(c, target);
}

}  // namespace quantd::ascend
