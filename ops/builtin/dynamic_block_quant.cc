#include "base/status_macros.h"
#include "ops/blocks.h"
#include "ops/common.h"

namespace quantd {
namespace {

absl::StatusOr<Plan> PlanDynamicBlockQuant(const Arguments& arguments) {
  const Shape& x = arguments.Input("x").shape;
  QUANTD_ASSIGN_OR_RETURN(const Blocks blocks, TileBlocks(x, arguments));
  QUANTD_ASSIGN_OR_RETURN(BlockQuantize quantize, SymmetricOf(arguments, blocks));
  QUANTD_ASSIGN_OR_RETURN(quantize.scales.global_scale, GlobalScale(arguments));
  return PlanOf(quantize, x, blocks.scale_shape);
}

Op DynamicBlockQuantOp() {
  OpSchema schema = {
      .name = "dynamic_block_quant",
      .summary = "Quantizes each block of the last two dimensions by its own largest magnitude",
      .attributes = BlockSizeAttributes(),
      .outputs = {{"y", "the codes, in x's shape"}, {"scale", "one for each block"}},
      .not_offered = {{"round_mode", "values are rounded to nearest"}},
  };
  schema.attributes.insert(schema.attributes.end(),
                           {DstTypeMaxAttribute(), GlobalScaleAttribute()});
  std::vector<DType> codes = SymmetricDTypes();
  codes.push_back(DType::kFloat4E2M1);
  std::vector<DType> scales = FloatInputDTypes();
  scales.push_back(DType::kFloat8E4M3);
  return {WithDynamicArguments(std::move(schema), codes, scales), PlanDynamicBlockQuant};
}

absl::StatusOr<Plan> PlanDynamicAsymmetricQuant(const Arguments& arguments) {
  const Shape& x = arguments.Input("x").shape;
  QUANTD_ASSIGN_OR_RETURN(const Blocks blocks, TileBlocks(x, arguments));
  QUANTD_ASSIGN_OR_RETURN(const BlockQuantize quantize, DynamicOf(arguments, blocks));
  return PlanOf(WithZeroPoints(quantize), x, blocks.scale_shape);
}

Op DynamicAsymmetricQuantOp() {
  OpSchema schema = {
      .name = "dynamic_asymmetric_quant",
      .summary = "Quantizes each block of the last two dimensions by its range, with a zero point",
      .attributes = BlockSizeAttributes(),
      .outputs = {{"y", "the codes, in x's shape"},
                  {"scale", "one for each block"},
                  {"zero_point", "the code that stands for 0 in each block, as int8"}},
  };
  return {WithDynamicArguments(std::move(schema), {DType::kInt8, DType::kInt4, DType::kInt4x8},
                               FloatInputDTypes()),
          PlanDynamicAsymmetricQuant};
}

}  // namespace

namespace builtin {
std::vector<Op> dynamic_block_quant() {
  return {DynamicBlockQuantOp(), DynamicAsymmetricQuantOp()};
}
}  // namespace builtin

}  // namespace quantd
