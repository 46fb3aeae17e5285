// dtype_cast and its backward.
#include "base/errors.h"
#include "base/status_macros.h"
#include "ops/common.h"

namespace quantd {
namespace {

absl::StatusOr<Plan> PlanCast(const Arguments& arguments, const std::string& input,
                              absl::string_view read_as, absl::string_view target, bool saturate) {
  QUANTD_ASSIGN_OR_RETURN(const TensorSpec x, Reinterpreted(arguments, input, read_as));
  const auto y = arguments.Get<DType>(target);
  if (y == DType::kFloat8E8M0 && x.dtype != y) {
    return Invalid("%s is float8_e8m0, which holds only scales; dynamic_mx_quant computes those",
                   target);
  }
  const Convert convert = {
      .x = x.dtype, .y = y, .elements = x.num_elements(), .saturate = saturate};
  return Plan{{{y, x.shape}}, {input}, MakeLaunch(convert)};
}

Op DTypeCastOp() {
  OpSchema schema = {
      .name = "dtype_cast",
      .summary = "Converts a tensor to another dtype, with one rounding",
      .inputs = {{"x", "the tensor to convert"}},
      .attributes =
          {{.name = "dtype", .help = "y's dtype", .type = AttributeType::kDType, .required = true},
           {"input_dtype", "what x's uint8 bytes or int32 words really hold",
            AttributeType::kDType},
           {"saturate", "clamp what overflows, instead of giving infinity or wrapping",
            AttributeType::kBool, false}},
      .outputs = {{"y", "the converted tensor, in x's logical shape"}},
  };
  return {std::move(schema), [](const Arguments& arguments) {
            return PlanCast(arguments, "x", "input_dtype", "dtype",
                            arguments.Get<bool>("saturate"));
          }};
}

Op DTypeCastBackwardOp() {
  OpSchema schema = {
      .name = "dtype_cast_backward",
      .summary = "Converts dtype_cast's gradient back to the forward input's dtype",
      .inputs = {{"grad", "the gradient of the forward output"}},
      .attributes = {{.name = "dtype",
                      .help = "the forward input's dtype",
                      .type = AttributeType::kDType,
                      .required = true},
                     {"grad_dtype", "what grad's uint8 bytes or int32 words really hold",
                      AttributeType::kDType},
                     {"input_dtype", "the forward call's input_dtype, which then is y's dtype",
                      AttributeType::kDType}},
      .outputs = {{"y", "the gradient of the forward input"}},
  };
  return {std::move(schema), [](const Arguments& arguments) {
            const char* target = arguments.Find<DType>("input_dtype") ? "input_dtype" : "dtype";
            return PlanCast(arguments, "grad", "grad_dtype", target, false);
          }};
}

}  // namespace

namespace builtin {
std::vector<Op> dtype_cast() { return {DTypeCastOp(), DTypeCastBackwardOp()}; }
}  // namespace builtin

}  // namespace quantd
