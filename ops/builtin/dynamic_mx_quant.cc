#include <cmath>

#include "base/errors.h"
#include "base/status_macros.h"
#include "ops/blocks.h"
#include "ops/common.h"

namespace quantd {
namespace {

absl::StatusOr<Rounding> RoundingOf(absl::string_view mode, DType y) {
  if (mode == "rint") return Rounding::kNearest;
  if (BitsOf(y) == 4) return mode == "floor" ? Rounding::kFloor : Rounding::kTiesAway;
  return Invalid("round_mode is %s, which is for 4-bit codes, but dtype is %s; use rint", mode,
                 NameOf(y));
}

absl::StatusOr<Plan> PlanDynamicMxQuant(const Arguments& arguments) {
  const TensorSpec& x = arguments.Input("x");
  const MxLayout layout = {.axis = arguments.Get<int64_t>("axis"),
                           .size = arguments.Get<int64_t>("block_size"),
                           .rows = arguments.Get<int64_t>("row_block_size")};
  QUANTD_ASSIGN_OR_RETURN(const Blocks blocks, MxBlocks(x.shape, layout));
  BlockQuantize quantize = {
      x.dtype, arguments.Get<DType>("dtype"), {blocks.grid, DType::kFloat8E8M0}};
  QUANTD_ASSIGN_OR_RETURN(quantize.dst_type_max, DstTypeMax(arguments));
  QUANTD_ASSIGN_OR_RETURN(quantize.rounding,
                          RoundingOf(arguments.Get<absl::string_view>("round_mode"), quantize.y));
  quantize.amax_floor = arguments.Get<float>("max_low_bound");
  if (std::signbit(quantize.amax_floor))
    return Invalid("max_low_bound is %g; give 0 or more", quantize.amax_floor);
  return PlanOf(quantize, x.shape, blocks.scale_shape);
}

Op DynamicMxQuantOp() {
  OpSchema schema = {
      .name = "dynamic_mx_quant",
      .summary = "Quantizes blocks of 32 along one axis by powers of two (OCP Microscaling)",
      .inputs = {{"x", "the tensor to quantize", FloatInputDTypes()}},
      .attributes =
          {{.name = "dtype",
            .help = "y's dtype",
            .type = AttributeType::kDType,
            .default_value = "float4_e2m1",
            .dtypes = {DType::kFloat4E2M1, DType::kFloat4E1M2, DType::kFloat8E4M3,
                       DType::kFloat8E5M2}},
           {"dst_type_max", "the bound of a scaled block; 0 selects the OCP rule",
            AttributeType::kFloat, 0.0},
           {"axis", "the axis that blocks run along", AttributeType::kInt, int64_t{-1}},
           {"block_size", "the length of a block: a multiple of 32, up to 1024",
            AttributeType::kInt, kMxBlock},
           {"row_block_size", "how many rows share each block's scale, along the last axis",
            AttributeType::kInt, int64_t{1}},
           {.name = "round_mode",
            .help = "for 4-bit codes, round breaks ties away from zero, where rint goes to even",
            .type = AttributeType::kChoice,
            .default_value = "rint",
            .choices = {"rint", "round", "floor"}},
           {"max_low_bound", "the least that the amax of a block other than zeros counts as",
            AttributeType::kFloat, 0.0}},
      .outputs = {{"y", "the codes, in x's shape"},
                  {"scale", "float8_e8m0, in pairs: [..., ceil(N/64), 2] by default"}},
      .not_offered = {{"scale_alg", "dst_type_max selects the rule"}},
  };
  return {std::move(schema), PlanDynamicMxQuant};
}

}  // namespace

namespace builtin {
std::vector<Op> dynamic_mx_quant() { return {DynamicMxQuantOp()}; }
}  // namespace builtin

}  // namespace quantd
