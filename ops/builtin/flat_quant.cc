#include "base/errors.h"
#include "base/status_macros.h"
#include "ops/op.h"
#include "tensor/buffer.h"

namespace quantd {
namespace {

constexpr int64_t kLargestSide = FlatQuant::kLargestSide;
constexpr int64_t kMostGroups = 1024;

// The values of group_list_type.
constexpr int64_t kRunningTotals = 0;
constexpr int64_t kIndexCountPairs = 2;

absl::Status CheckToken(const Shape& x) {
  if (x.size() != 3) return Invalid("x.shape is %s; reshape it to [tokens, M, N]", ToString(x));
  if (x[1] < 1 || x[1] > kLargestSide || x[2] < 1 || x[2] > kLargestSide || x[2] % 2 != 0) {
    return Invalid(
        "x.shape is %s; reshape it to [tokens, M, N] with M and N from 1 to %d and N even",
        ToString(x), kLargestSide);
  }
  return absl::OkStatus();
}

absl::Status CheckMatrix(const Arguments& arguments, absl::string_view name, int64_t side) {
  const TensorSpec& x = arguments.Input("x");
  const TensorSpec wanted = {x.dtype, {side, side}};
  if (arguments.Input(name) == wanted) return absl::OkStatus();
  return Invalid("%s is %s, but x is %s; give %s", name, ToString(arguments.Input(name)),
                 ToString(x), ToString(wanted));
}

absl::Status CheckGroupList(const TensorSpec* group_list, int64_t type) {
  if (type < kRunningTotals || type > kIndexCountPairs) {
    return Invalid(
        "group_list_type is %d; use 0 for running totals, 1 for counts or 2 for (index, count) "
        "pairs",
        type);
  }
  if (group_list == nullptr) return absl::OkStatus();
  const Shape& shape = group_list->shape;
  const bool pairs = type == kIndexCountPairs;
  if (pairs ? shape.size() != 2 || shape[1] != 2 : shape.size() != 1) {
    return Invalid("group_list.shape is %s, but group_list_type is %d; give %s", ToString(shape),
                   type, pairs ? "[groups, 2]" : "[groups]");
  }
  if (shape[0] > kMostGroups) {
    return Invalid("group_list has %d groups; give at most %d", shape[0], kMostGroups);
  }
  return absl::OkStatus();
}

absl::StatusOr<int64_t> ActiveTokens(const Tensor& group_list, int64_t type, int64_t tokens) {
  const std::vector<int64_t> entries = ToIntegers(group_list);
  int64_t total = 0;
  for (size_t i = 0; i < entries.size(); ++i) {
    const int64_t entry = entries[i];
    if (entry < 0) return Invalid("group_list[%d] is %d; give no negative entry", i, entry);
    if (type == kIndexCountPairs && i % 2 == 0) continue;
    if (type == kRunningTotals && entry < total) {
      return Invalid(
          "group_list[%d] is %d after %d, but running totals cannot fall; for counts, set "
          "group_list_type to 1",
          i, entry, total);
    }
    const int64_t count = type == kRunningTotals ? entry - total : entry;
    if (count > tokens - total) {
      return Invalid("group_list[%d] is %d, which takes the total past x's %d tokens; lower it", i,
                     entry, tokens);
    }
    total += count;
  }
  return total == 0 ? tokens : total;
}

absl::StatusOr<Plan> PlanFlatQuant(const Arguments& arguments) {
  const TensorSpec& x = arguments.Input("x");
  QUANTD_RETURN_IF_ERROR(CheckToken(x.shape));
  const auto dtype = arguments.Get<DType>("dtype");
  const FlatQuant c = {.x = x.dtype,
                       .y = dtype == DType::kInt32 ? DType::kInt4x8 : dtype,
                       .tokens = x.shape[0],
                       .rows = x.shape[1],
                       .columns = x.shape[2],
                       .active_tokens = x.shape[0],
                       .clip_ratio = arguments.Get<float>("clip_ratio"),
                       .dst_type_max = arguments.Get<float>("dst_type_max")};
  if (c.clip_ratio <= 0 || c.clip_ratio > 1) {
    return Invalid("clip_ratio is %g; give more than 0 and at most 1", c.clip_ratio);
  }
  if (c.dst_type_max != 0 && (c.dst_type_max < 6 || c.dst_type_max > 12)) {
    return Invalid("dst_type_max is %g; give 0, or 6 to 12", c.dst_type_max);
  }
  const bool mx = c.y == DType::kFloat4E2M1;
  const bool skip_right = mx && arguments.Input("kronecker_p2").shape == Shape{0, 0};
  QUANTD_RETURN_IF_ERROR(CheckMatrix(arguments, "kronecker_p1", c.rows));
  QUANTD_RETURN_IF_ERROR(CheckMatrix(arguments, "kronecker_p2", skip_right ? 0 : c.columns));
  const auto list_type = arguments.Get<int64_t>("group_list_type");
  QUANTD_RETURN_IF_ERROR(CheckGroupList(arguments.FindInput("group_list"), list_type));

  Plan plan = {.sliced_inputs = {"x"}, .launch = MakeLaunch(c)};
  if (mx) {
    plan.outputs = {{c.y, {c.tokens, c.rows * c.columns}},
                    {DType::kFloat8E8M0, {c.tokens, c.scale_bytes_per_token() / 2, 2}}};
  } else {
    plan.outputs = {{c.y, x.shape}, {DType::kFloat32, {c.tokens}}};
  }
  plan.bind = [list_type](const Residents& residents, Computation& computation) {
    auto& bound = computation.As<FlatQuant>();
    bound.left = ToFloats(residents.at("kronecker_p1"));
    bound.right = ToFloats(residents.at("kronecker_p2"));
    if (const auto list = residents.find("group_list"); list != residents.end()) {
      QUANTD_ASSIGN_OR_RETURN(bound.active_tokens,
                              ActiveTokens(list->second, list_type, bound.tokens));
    }
    return absl::OkStatus();
  };
  return plan;
}

Op FlatQuantOp() {
  const std::vector<DType> halves = {DType::kFloat16, DType::kBFloat16};
  OpSchema schema = {
      .name = "flat_quant",
      .summary =
          "Quantizes kronecker_p1 @ x[k] @ kronecker_p2 to four bits, token by token (FlatQuant)",
      .inputs = {{"x", "the tokens, [K, M, N]", halves},
                 {"kronecker_p1", "the left matrix, [M, M], in x's dtype", halves},
                 {"kronecker_p2",
                  "the right matrix, [N, N], in x's dtype; for float4_e2m1, [0, 0] skips it",
                  halves},
                 {.name = "group_list",
                  .help = "how many tokens are real; the rest get zeros",
                  .dtypes = {DType::kInt64},
                  .optional = true}},
      .attributes = {{.name = "dtype",
                      .help = "y's dtype; int32 means int4x8",
                      .type = AttributeType::kDType,
                      .default_value = "int4",
                      .dtypes = {DType::kInt4, DType::kInt4x8, DType::kInt32, DType::kFloat4E2M1}},
                     {"clip_ratio",
                      "the share of the largest magnitude that maps to 7, in (0, 1]; acts on "
                      "int4 only, but is always checked",
                      AttributeType::kFloat, 1.0},
                     {"dst_type_max",
                      "0 for the OCP rule, or the bound of a scaled block, 6 to 12; acts on "
                      "float4_e2m1 only, but is always checked",
                      AttributeType::kFloat, 0.0},
                     {"group_list_type", "0: running totals; 1: counts; 2: (index, count) pairs",
                      AttributeType::kInt, int64_t{0}}},
      .outputs = {{"y", "the codes: [K, M, N], or [K, M*N] for float4_e2m1"},
                  {"scale", "float32 [K], or float8_e8m0 [K, ceil(M*N/64), 2] for float4_e2m1"}},
  };
  return {std::move(schema), PlanFlatQuant};
}

}  // namespace

namespace builtin {
std::vector<Op> flat_quant() { return {FlatQuantOp()}; }
}  // namespace builtin

}  // namespace quantd
