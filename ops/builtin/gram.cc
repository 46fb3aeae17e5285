#include "base/errors.h"
#include "base/status_macros.h"
#include "device/calibration.h"
#include "ops/common.h"

namespace quantd {
namespace {

absl::StatusOr<Plan> PlanProduct(const Arguments& arguments) {
  const TensorSpec& x = arguments.Input("x");
  if (x.rank() < 2)
    return Invalid("x.shape is %s; give [tokens, columns], or more dimensions", ToString(x.shape));
  const Shape tokens(x.shape.begin(), x.shape.end() - 1);
  TokenProduct product = {.x = x.dtype, .tokens = NumElements(tokens), .x_columns = x.shape.back()};
  std::vector<std::string> inputs = {"x"};
  if (const TensorSpec* y = arguments.FindInput("wanted")) {
    if (y->dtype != x.dtype || y->rank() != x.rank() ||
        !std::equal(tokens.begin(), tokens.end(), y->shape.begin())) {
      return Invalid("wanted is %s, but x is %s; give both one dtype and the same tokens",
                     ToString(*y), ToString(x));
    }
    product.y_columns = y->shape.back();
    inputs.emplace_back("wanted");
  }
  const TensorSpec sum = {DType::kFloat32, {product.rows(), product.x_columns}};
  QUANTD_RETURN_IF_ERROR(WithContext("output", CheckSpec("y", sum)));
  if (const TensorSpec* total = arguments.FindInput("total")) {
    if (total->shape != sum.shape) {
      return Invalid("total.shape is %s, but the product's is %s; give an earlier call's result",
                     ToString(total->shape), ToString(sum.shape));
    }
    product.has_total = true;
    inputs.emplace_back("total");
  }
  return Plan{{sum}, inputs, MakeLaunch(product)};
}

}  // namespace

namespace builtin {
std::vector<Op> gram() {
  const InputSchema x = {"x", "a layer's inputs, [..., K]", FloatInputDTypes()};
  const InputSchema total = {"total", "the sum so far", {DType::kFloat32}, /*optional=*/true};
  OpSchema gram = {
      .name = "gram",
      .summary = "Sums the product of each token with itself, for calibrated_quant",
      .inputs = {x, total},
      .outputs = {{"y", "total + transpose(x) @ x, as float32 [K, K]"}},
  };
  OpSchema cross = {
      .name = "cross",
      .summary = "Sums the product of each token with what is wanted of it, for calibrated_quant",
      .inputs = {x, {"wanted", "a row for each token, [..., N]", FloatInputDTypes()}, total},
      .outputs = {{"y", "total + transpose(wanted) @ x, as float32 [N, K]"}},
  };
  return {{std::move(gram), PlanProduct}, {std::move(cross), PlanProduct}};
}
}  // namespace builtin

}  // namespace quantd
