#include "ops/blocks.h"

#include <algorithm>

#include "base/errors.h"
#include "base/status_macros.h"
#include "ops/common.h"

namespace quantd {
namespace {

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

absl::StatusOr<Blocks<BlockGrid>> RowBlocks(const Shape& x) {
  QUANTD_ASSIGN_OR_RETURN(const Shape rows, LeadingDimensions(x, 1));
  const BlockGrid grid = {.rows = NumElements(rows),
                          .columns = x.back(),
                          .block_columns = std::max<int64_t>(x.back(), 1),
                          .blocks_per_band = 1};
  return Blocks<BlockGrid>{grid, rows};
}

absl::StatusOr<Blocks<BlockGrid>> TileBlocks(const Shape& x, const Arguments& arguments) {
  QUANTD_ASSIGN_OR_RETURN(Shape shape, LeadingDimensions(x, 2));
  BlockGrid grid = {.batches = NumElements(shape), .rows = x[x.size() - 2], .columns = x.back()};
  QUANTD_ASSIGN_OR_RETURN(grid.block_rows,
                          BlockSize(arguments, "row_block_size", kDefaultBlockRows, grid.rows));
  QUANTD_ASSIGN_OR_RETURN(grid.block_columns, BlockSize(arguments, "col_block_size",
                                                        kDefaultBlockColumns, grid.columns));
  grid.blocks_per_band = CeilDiv(grid.columns, grid.block_columns);
  shape.insert(shape.end(), {grid.bands_per_batch(), grid.blocks_per_band});
  return Blocks<BlockGrid>{grid, shape};
}

absl::StatusOr<Blocks<MxGrid>> MxBlocks(const Shape& x) {
  QUANTD_ASSIGN_OR_RETURN(Shape shape, LeadingDimensions(x, 1));
  const MxGrid grid = {.rows = NumElements(shape), .columns = x.back()};
  shape.insert(shape.end(), {grid.pairs_per_row(), 2});
  return Blocks<MxGrid>{grid, shape};
}

OpSchema WithDynamicArguments(OpSchema schema) {
  schema.inputs.insert(schema.inputs.begin(), {"x", "the tensor to quantize", FloatInputDTypes()});
  schema.attributes.insert(
      schema.attributes.begin(),
      {{.name = "dtype",
        .help = "y's dtype",
        .type = AttributeType::kDType,
        .default_value = "int8",
        .dtypes = SymmetricDTypes()},
       {"dst_type_max",
        "what the largest magnitude is scaled to; 0 means the dtype's largest value",
        AttributeType::kFloat, 0.0},
       {.name = "scale_dtype",
        .help = "scale's dtype; x is divided by the scale as rounded to it",
        .type = AttributeType::kDType,
        .default_value = "float32",
        .dtypes = FloatInputDTypes()},
       {"scale_floor", "the least that a scale may be", AttributeType::kFloat, 0.0}});
  schema.not_offered.push_back({"min_scale", "scale_floor sets a lower bound on the scale"});
  return schema;
}

absl::StatusOr<Plan> PlanDynamic(const Arguments& arguments, const Blocks<BlockGrid>& blocks) {
  const TensorSpec& x = arguments.Input("x");
  BlockQuantize quantize = {.x = x.dtype,
                            .y = arguments.Get<DType>("dtype"),
                            .scale = arguments.Get<DType>("scale_dtype"),
                            .grid = blocks.grid,
                            .scale_floor = arguments.Get<float>("scale_floor")};
  QUANTD_ASSIGN_OR_RETURN(quantize.dst_type_max, DstTypeMax(arguments));
  if (quantize.dst_type_max == 0) quantize.dst_type_max = LargestValue(quantize.y);
  if (quantize.scale_floor < 0)
    return Invalid("scale_floor is %g; give 0 or more", quantize.scale_floor);
  return Plan{.outputs = {{quantize.y, x.shape}, {quantize.scale, blocks.scale_shape}},
              .sliced_inputs = {"x"},
              .launch = MakeLaunch(quantize)};
}

}  // namespace quantd
