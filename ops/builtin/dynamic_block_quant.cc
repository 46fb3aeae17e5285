#include "base/errors.h"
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
  quantize.scale_ceiling = arguments.Find<float>("scale_ceiling");
  if (const auto ceiling = quantize.scale_ceiling;
      ceiling && (*ceiling <= 0 || *ceiling < quantize.scale_floor)) {
    return Invalid("scale_ceiling is %g; give more than 0, and at least scale_floor, which is %g",
                   *ceiling, quantize.scale_floor);
  }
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
  schema.attributes.insert(
      schema.attributes.end(),
      {DstTypeMaxAttribute(),
       GlobalScaleAttribute(),
       {"scale_ceiling", "the most that a scale may be; larger values saturate",
        AttributeType::kFloat}});
  std::vector<DType> codes = SymmetricDTypes();
  codes.push_back(DType::kFloat4E2M1);
  std::vector<DType> scales = FloatInputDTypes();
  scales.push_back(DType::kFloat8E4M3);
  return {WithDynamicArguments(std::move(schema), codes, scales), PlanDynamicBlockQuant};
}

absl::StatusOr<Plan> PlanDynamicAsymmetricQuant(const Arguments& arguments) {
  const Shape& x = arguments.Input("x").shape;
  QUANTD_ASSIGN_OR_RETURN(const Blocks blocks, TileBlocks(x, arguments));
  QUANTD_ASSIGN_OR_RETURN(BlockQuantize quantize, DynamicOf(arguments, blocks));
  const auto zero_points = arguments.Get<DType>("zero_point_dtype");
  if (zero_points == DType::kInt8 && !IsInteger(quantize.y)) {
    return Invalid("dtype is %s, which takes no whole zero points; set zero_point_dtype to float32",
                   NameOf(quantize.y));
  }
  quantize = WithZeroPoints(quantize, zero_points);
  QUANTD_ASSIGN_OR_RETURN(const float most, DstTypeMax(arguments));
  if (most != 0 && IsInteger(quantize.y)) {
    return Invalid("dst_type_max is %g, but %s spreads over all its codes; leave it out", most,
                   NameOf(quantize.y));
  }
  if (most != 0) quantize.dst_type_max = 2 * most;
  return PlanOf(quantize, x, blocks.scale_shape);
}

Op DynamicAsymmetricQuantOp() {
  OpSchema schema = {
      .name = "dynamic_asymmetric_quant",
      .summary = "Quantizes each block of the last two dimensions by its range, with a zero point",
      .attributes = BlockSizeAttributes(),
      .outputs = {{"y", "the codes, in x's shape"},
                  {"scale", "one for each block"},
                  {"zero_point", "the code that stands for 0 in each block"}},
  };
  schema.attributes.push_back(
      {"dst_type_max",
       "for a float dtype, the range goes to plus and minus this; 0 means its largest value",
       AttributeType::kFloat, 0.0});
  schema.attributes.push_back(
      {.name = "zero_point_dtype",
       .help = "float32 fits the codes to the range exactly, as torch_npu does",
       .type = AttributeType::kDType,
       .default_value = "int8",
       .dtypes = {DType::kInt8, DType::kFloat32}});
  return {WithDynamicArguments(std::move(schema), SymmetricDTypes(), FloatInputDTypes()),
          PlanDynamicAsymmetricQuant};
}

}  // namespace

namespace builtin {
std::vector<Op> dynamic_block_quant() {
  return {DynamicBlockQuantOp(), DynamicAsymmetricQuantOp()};
}
}  // namespace builtin

}  // namespace quantd
