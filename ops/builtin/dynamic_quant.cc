#include "base/errors.h"
#include "base/status_macros.h"
#include "ops/blocks.h"
#include "ops/common.h"

namespace quantd {
namespace {

absl::StatusOr<Plan> PlanDynamicQuant(const Arguments& arguments) {
  const Shape& x = arguments.Input("x").shape;
  QUANTD_ASSIGN_OR_RETURN(const Blocks blocks, RowBlocks(x));
  QUANTD_ASSIGN_OR_RETURN(const BlockQuantize quantize, SymmetricOf(arguments, blocks));
  Plan plan = PlanOf(quantize, x, blocks.scale_shape);
  const TensorSpec* smooth = arguments.FindInput("smooth_scales");
  if (smooth == nullptr) return plan;
  if (smooth->shape != Shape{x.back()}) {
    return Invalid("smooth_scales.shape is %s, but x.shape is %s; give [%d]",
                   ToString(smooth->shape), ToString(x), x.back());
  }
  plan.bind = [](const Residents& residents, Computation& computation) {
    computation.As<BlockQuantize>().smooth_scales = ToFloats(residents.at("smooth_scales"));
    return absl::OkStatus();
  };
  return plan;
}

Op DynamicQuantOp() {
  OpSchema schema = {
      .name = "dynamic_quant",
      .summary = "Quantizes each row by its own largest magnitude",
      .inputs = {{.name = "smooth_scales",
                  .help = "a factor for each column, applied first",
                  .dtypes = FloatInputDTypes(),
                  .optional = true}},
      .attributes = {DstTypeMaxAttribute()},
      .outputs = {{"y", "the codes, in x's shape"}, {"scale", "one for each row"}},
      .not_offered = {{"group_index", "make one call for each group of rows"},
                      {"quant_mode", "each row gets its own scale; quantize takes any other"},
                      {"is_symmetrical", "dynamic_asymmetric_quant chooses zero points"}},
  };
  return {WithDynamicArguments(std::move(schema), SymmetricDTypes(), FloatInputDTypes()),
          PlanDynamicQuant};
}

}  // namespace

namespace builtin {
std::vector<Op> dynamic_quant() { return {DynamicQuantOp()}; }
}  // namespace builtin

}  // namespace quantd
