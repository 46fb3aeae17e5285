#include <functional>

#include "base/errors.h"
#include "base/status_macros.h"
#include "ops/common.h"

namespace quantd {
namespace {

absl::Status CheckRow(absl::string_view name, const Shape& shape) {
  if (shape.size() == 1 || (shape.size() == 2 && shape[0] == 1)) return absl::OkStatus();
  return Invalid("%s.shape is %s, but with an offset both are one row; give [1], [n] or [1, n]",
                 name, ToString(shape));
}

absl::StatusOr<Shape> OutputShape(const Shape& scale, const TensorSpec* offset) {
  if (offset == nullptr) {
    if (scale.size() == 1 || scale.size() == 2) return scale;
    return Invalid("scale.shape is %s; give [1], [n] or [g, n]", ToString(scale));
  }
  QUANTD_RETURN_IF_ERROR(CheckRow("scale", scale));
  QUANTD_RETURN_IF_ERROR(CheckRow("offset", offset->shape));
  const Shape& y = scale.size() == 1 && scale[0] <= offset->shape[0] ? offset->shape : scale;
  for (const int64_t count : {NumElements(scale), offset->num_elements()}) {
    if (count != 1 && count != NumElements(y)) {
      return Invalid(
          "scale.shape is %s and offset.shape is %s; give both the same shape, or give "
          "offset one element",
          ToString(scale), ToString(offset->shape));
    }
  }
  return y;
}

absl::Status Bind(bool check_finite, const Residents& residents, Computation& computation) {
  auto& pack = computation.As<PackScales>();
  QUANTD_ASSIGN_OR_RETURN(pack.scales, ValuesOf(residents, "scale", check_finite));
  QUANTD_ASSIGN_OR_RETURN(pack.offsets, ValuesOf(residents, "offset", check_finite));
  for (std::vector<float>* values : {&pack.scales, &pack.offsets}) {
    if (values->size() == 1) *values = std::vector(pack.elements, values->front());
  }
  return absl::OkStatus();
}

absl::StatusOr<Plan> PlanTransQuantParam(const Arguments& arguments) {
  const auto round_mode = arguments.Get<int64_t>("round_mode");
  if (round_mode != 0 && round_mode != 1) {
    return Invalid("round_mode is %d; use 0 to truncate the scale, or 1 to round it", round_mode);
  }
  QUANTD_ASSIGN_OR_RETURN(
      const Shape y, OutputShape(arguments.Input("scale").shape, arguments.FindInput("offset")));
  const PackScales pack = {.elements = NumElements(y), .round_scale = round_mode == 1};
  return Plan{.outputs = {{DType::kInt64, y}},
              .launch = MakeLaunch(pack),
              .bind = std::bind_front(Bind, arguments.Get<bool>("check_finite"))};
}

Op TransQuantParamOp() {
  OpSchema schema = {
      .name = "trans_quant_param",
      .summary = "Packs scales and offsets into the 64-bit words that Ascend's matrix unit reads",
      .inputs = {{"scale", "the scales: [1], [n] or [g, n]", {DType::kFloat32}},
                 {.name = "offset",
                  .help = "one offset, or one for each scale",
                  .dtypes = {DType::kFloat32},
                  .optional = true}},
      .attributes = {{"round_mode", "0 truncates a scale to 19 bits; 1 rounds it to nearest even",
                      AttributeType::kInt, int64_t{0}},
                     CheckFiniteAttribute()},
      .outputs = {{"y", "the packed words"}},
  };
  return {std::move(schema), PlanTransQuantParam};
}

}  // namespace

namespace builtin {
std::vector<Op> trans_quant_param() { return {TransQuantParamOp()}; }
}  // namespace builtin

}  // namespace quantd
