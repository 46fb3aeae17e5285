#include "base/errors.h"
#include "base/status_macros.h"
#include "ops/blocks.h"
#include "ops/common.h"

namespace quantd {
namespace {

absl::Status CheckSmoothing(const Arguments& arguments) {
  const Shape& x = arguments.Input("x").shape;
  const TensorSpec* smooth = arguments.FindInput("smooth_scales");
  Shape wanted = {x.back()};
  if (const TensorSpec* groups = arguments.FindInput("group_index")) {
    if (groups->rank() != 1 || groups->num_elements() == 0) {
      return Invalid("group_index.shape is %s; give [groups], with one or more",
                     ToString(groups->shape));
    }
    wanted.insert(wanted.begin(), groups->num_elements());
    if (smooth == nullptr) {
      return Invalid("group_index picks a row of smooth_scales, which is left out; give it as %s",
                     ToString(wanted));
    }
  }
  if (smooth == nullptr || smooth->shape == wanted) return absl::OkStatus();
  return Invalid("smooth_scales.shape is %s, but x.shape is %s; give %s", ToString(smooth->shape),
                 ToString(x), ToString(wanted));
}

absl::Status Bind(const Residents& residents, Computation& computation) {
  auto& quantize = computation.As<BlockQuantize>();
  quantize.smooth_scales = ToFloats(residents.at("smooth_scales"));
  if (!residents.contains("group_index")) return absl::OkStatus();
  quantize.group_ends = ToIntegers(residents.at("group_index"));
  int64_t row = 0;
  for (size_t i = 0; i < quantize.group_ends.size(); ++i) {
    if (quantize.group_ends[i] < row) {
      return Invalid("group_index[%d] is %d; give the row after each group, so at least %d", i,
                     quantize.group_ends[i], row);
    }
    row = quantize.group_ends[i];
  }
  if (row == quantize.scales.grid.rows) return absl::OkStatus();
  return Invalid("group_index ends in %d, but x has %d rows; end the last group there", row,
                 quantize.scales.grid.rows);
}

absl::StatusOr<Plan> PlanDynamicQuant(const Arguments& arguments) {
  const Shape& x = arguments.Input("x").shape;
  QUANTD_ASSIGN_OR_RETURN(const Blocks blocks, RowBlocks(x));
  QUANTD_ASSIGN_OR_RETURN(const BlockQuantize quantize, SymmetricOf(arguments, blocks));
  QUANTD_RETURN_IF_ERROR(CheckSmoothing(arguments));
  Plan plan = PlanOf(quantize, x, blocks.scale_shape);
  if (arguments.FindInput("smooth_scales") != nullptr) plan.bind = Bind;
  return plan;
}

Op DynamicQuantOp() {
  OpSchema schema = {
      .name = "dynamic_quant",
      .summary = "Quantizes each row by its own largest magnitude",
      .inputs = {{.name = "smooth_scales",
                  .help = "a factor for each column, applied first",
                  .dtypes = FloatInputDTypes(),
                  .optional = true},
                 {.name = "group_index",
                  .help = "the row after each group of rows; smooth_scales then has a row for each",
                  .dtypes = {DType::kInt32, DType::kInt64},
                  .optional = true}},
      .attributes = {DstTypeMaxAttribute()},
      .outputs = {{"y", "the codes, in x's shape"}, {"scale", "one for each row"}},
      .not_offered = {{"quant_mode",
                       "use dynamic_block_quant for columns, or amax and quantize for a tensor"},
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
