#include "ops/blocks.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "base/errors.h"
#include "base/status_macros.h"
#include "ops/common.h"

namespace quantd {
namespace {

constexpr int64_t kLongestMxBlock = 1024;

// The dimensions of `x` that come before the `spanned` ones that blocks run along.
absl::StatusOr<Shape> LeadingDimensions(const Shape& x, int spanned) {
  if (std::ssize(x) >= spanned) return Shape(x.begin(), x.end() - spanned);
  return Invalid("x.shape is %s, but its blocks need rank %d or more; reshape it", ToString(x),
                 spanned);
}

absl::StatusOr<int64_t> BlockSize(const Arguments& arguments, absl::string_view name,
                                  int64_t default_size, int64_t extent) {
  const int64_t size = arguments.Find<int64_t>(name).value_or(default_size);
  if (size < 1) return Invalid("%s is %d; give 1 or more", name, size);
  return std::min(size, std::max<int64_t>(extent, 1));
}

}  // namespace

absl::StatusOr<Blocks> RowBlocks(const Shape& x) {
  QUANTD_ASSIGN_OR_RETURN(const Shape rows, LeadingDimensions(x, 1));
  return Blocks{BlockGrid::Rows(NumElements(rows), x.back()), rows};
}

absl::StatusOr<Blocks> TileBlocks(const Shape& x, const Arguments& arguments) {
  QUANTD_ASSIGN_OR_RETURN(Shape shape, LeadingDimensions(x, 2));
  BlockGrid grid = {.batches = NumElements(shape), .rows = x[x.size() - 2], .columns = x.back()};
  QUANTD_ASSIGN_OR_RETURN(grid.block_rows,
                          BlockSize(arguments, "row_block_size", kDefaultBlockRows, grid.rows));
  QUANTD_ASSIGN_OR_RETURN(grid.block_columns, BlockSize(arguments, "col_block_size",
                                                        kDefaultBlockColumns, grid.columns));
  grid.blocks_per_band = CeilDiv(grid.columns, grid.block_columns);
  shape.insert(shape.end(), {grid.bands_per_batch(), grid.blocks_per_band});
  return Blocks{grid, shape};
}

absl::StatusOr<Blocks> MxBlocks(const Shape& x, const MxLayout& layout,
                                absl::string_view size_name) {
  const auto [axis, size, rows] = layout;
  if (size < kMxBlock || size > kLongestMxBlock || size % kMxBlock != 0) {
    return Invalid("%s is %d; for MX blocks give a multiple of %d, up to %d", size_name, size,
                   kMxBlock, kLongestMxBlock);
  }
  if (rows < 1) return Invalid("row_block_size is %d; give 1 or more", rows);
  QUANTD_ASSIGN_OR_RETURN(const Shape leading, LeadingDimensions(x, rows > 1 ? 2 : 1));
  QUANTD_ASSIGN_OR_RETURN(const int64_t dimension, DimensionOf(axis, x));
  Blocks blocks = {.scale_shape = x};
  blocks.scale_shape[dimension] = CeilDiv(x[dimension], 2 * size);
  blocks.scale_shape.push_back(2);
  if (dimension + 1 < std::ssize(x)) {
    if (rows > 1) {
      return Invalid("row_block_size is %d, but axis is %d; tiles need the last axis", rows, axis);
    }
    const absl::Span<const int64_t> all = x;
    blocks.grid = BlockGrid::MxDown(NumElements(all.first(dimension)), x[dimension],
                                    NumElements(all.subspan(dimension + 1)), size);
  } else if (rows > 1) {
    blocks.grid = BlockGrid::MxTiles(NumElements(leading), x[dimension - 1], x.back(),
                                     std::min(rows, kMaxElements), size);
    blocks.scale_shape[dimension - 1] = blocks.grid.bands_per_batch();
  } else {
    blocks.grid = BlockGrid::Mx(NumElements(leading), x.back(), size);
  }
  return blocks;
}

std::vector<AttributeSchema> BlockSizeAttributes() {
  return {{"row_block_size", "the rows in a block", AttributeType::kInt, kDefaultBlockRows},
          {"col_block_size", "the columns in a block", AttributeType::kInt, kDefaultBlockColumns}};
}

OpSchema WithDynamicArguments(OpSchema schema, std::vector<DType> codes,
                              std::vector<DType> scales) {
  schema.inputs.insert(schema.inputs.begin(), {"x", "the tensor to quantize", FloatInputDTypes()});
  schema.attributes.insert(
      schema.attributes.begin(),
      {{.name = "dtype",
        .help = "y's dtype",
        .type = AttributeType::kDType,
        .default_value = "int8",
        .dtypes = std::move(codes)},
       {.name = "scale_dtype",
        .help = "scale's dtype; x is divided by the scale as rounded to it",
        .type = AttributeType::kDType,
        .default_value = "float32",
        .dtypes = std::move(scales)},
       {"scale_floor", "the least that a scale may be", AttributeType::kFloat, 0.0}});
  schema.not_offered.push_back(
      {"min_scale", "scale_floor and dynamic_block_quant's scale_ceiling bound the scale"});
  return schema;
}

absl::StatusOr<BlockQuantize> DynamicOf(const Arguments& arguments, const Blocks& blocks) {
  const auto floor = arguments.Get<float>("scale_floor");
  if (floor < 0) return Invalid("scale_floor is %g; give 0 or more", floor);
  return BlockQuantize{.x = arguments.Input("x").dtype,
                       .y = arguments.Get<DType>("dtype"),
                       .scales = {blocks.grid, arguments.Get<DType>("scale_dtype")},
                       .scale_floor = floor};
}

AttributeSchema DstTypeMaxAttribute() {
  return {"dst_type_max",
          "what the largest magnitude is scaled to; 0 means the dtype's largest value",
          AttributeType::kFloat, 0.0};
}

absl::StatusOr<BlockQuantize> SymmetricOf(const Arguments& arguments, const Blocks& blocks) {
  QUANTD_ASSIGN_OR_RETURN(BlockQuantize quantize, DynamicOf(arguments, blocks));
  QUANTD_ASSIGN_OR_RETURN(quantize.dst_type_max, DstTypeMax(arguments));
  if (quantize.dst_type_max == 0) quantize.dst_type_max = LargestValue(quantize.y);
  return quantize;
}

BlockQuantize WithZeroPoints(BlockQuantize quantize, DType dtype) {
  quantize.scales.zero_points = dtype;
  // From the lowest code to the highest.
  quantize.dst_type_max = 2 * LargestValue(quantize.y) + (IsInteger(quantize.y) ? 1 : 0);
  return quantize;
}

Plan PlanOf(const BlockQuantize& quantize, const Shape& x, const Shape& scales) {
  Plan plan = {{{quantize.y, x}, {quantize.scales.dtype, scales}}, {"x"}, MakeLaunch(quantize)};
  if (quantize.scales.zero_points) plan.outputs.push_back({*quantize.scales.zero_points, scales});
  return plan;
}

AttributeSchema GlobalScaleAttribute() {
  return {"global_scale",
          "a factor on every stored scale, to suit a narrow scale_dtype as in NVFP4",
          AttributeType::kFloat, 1.0};
}

absl::StatusOr<float> GlobalScale(const Arguments& arguments) {
  const auto value = arguments.Get<float>("global_scale");
  if (value >= std::numeric_limits<float>::min()) return value;
  return Invalid("global_scale is %g; give a positive number of at least 2^-126", value);
}

}  // namespace quantd
