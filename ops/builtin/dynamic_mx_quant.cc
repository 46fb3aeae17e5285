#include "base/status_macros.h"
#include "ops/blocks.h"
#include "ops/common.h"

namespace quantd {
namespace {

absl::StatusOr<Plan> PlanDynamicMxQuant(const Arguments& arguments) {
  const TensorSpec& x = arguments.Input("x");
  QUANTD_ASSIGN_OR_RETURN(const Blocks blocks, MxBlocks(x.shape));
  BlockQuantize quantize = {
      x.dtype, arguments.Get<DType>("dtype"), {blocks.grid, DType::kFloat8E8M0}};
  QUANTD_ASSIGN_OR_RETURN(quantize.dst_type_max, DstTypeMax(arguments));
  return PlanOf(quantize, x.shape, blocks.scale_shape);
}

Op DynamicMxQuantOp() {
  OpSchema schema = {
      .name = "dynamic_mx_quant",
      .summary =
          "Quantizes blocks of 32 along the last dimension by powers of two (OCP Microscaling)",
      .inputs = {{"x", "the tensor to quantize", FloatInputDTypes()}},
      .attributes = {{.name = "dtype",
                      .help = "y's dtype",
                      .type = AttributeType::kDType,
                      .default_value = "float4_e2m1",
                      .dtypes = {DType::kFloat4E2M1, DType::kFloat4E1M2, DType::kFloat8E4M3,
                                 DType::kFloat8E5M2}},
                     {"dst_type_max", "the bound of a scaled block; 0 selects the OCP rule",
                      AttributeType::kFloat, 0.0}},
      .outputs = {{"y", "the codes, in x's shape"}, {"scale", "float8_e8m0 [..., ceil(N/64), 2]"}},
      .not_offered = {{"axis", "blocks run along the last dimension, so transpose x"},
                      {"block_size", "a block has 32 elements"},
                      {"round_mode", "values are rounded to nearest even"},
                      {"scale_alg", "dst_type_max selects the rule"}},
  };
  return {std::move(schema), PlanDynamicMxQuant};
}

}  // namespace

namespace builtin {
std::vector<Op> dynamic_mx_quant() { return {DynamicMxQuantOp()}; }
}  // namespace builtin

}  // namespace quantd
