#include <algorithm>
#include <limits>

#include "base/errors.h"
#include "base/status_macros.h"
#include "device/calibration.h"
#include "ops/blocks.h"
#include "ops/common.h"

namespace quantd {
namespace {

using Cross = CalibratedQuantize::Cross;

// The solver numbers rows and columns in 32 bits.
constexpr int64_t kLargestSide = std::numeric_limits<int32_t>::max();
// A regression overfits sooner than the rounding does.
constexpr float kCrossDampingPerShortfall = 8;

absl::StatusOr<Blocks> BlocksOf(const Arguments& arguments, const Shape& x) {
  if (arguments.Get<DType>("scale_dtype") != DType::kFloat8E8M0) return TileBlocks(x, arguments);
  const DType y = arguments.Get<DType>("dtype");
  if (IsInteger(y) || y == DType::kHiFloat8)
    return Invalid("dtype is %s, which MX blocks cannot hold; take a 4- or 8-bit float", NameOf(y));
  for (const auto& [name, size] :
       {std::pair("row_block_size", int64_t{1}), {"col_block_size", kMxBlock}}) {
    if (const int64_t given = arguments.Find<int64_t>(name).value_or(size); given != size)
      return Invalid("%s is %d, but MX blocks are 1 x 32; leave it out", name, given);
  }
  if (arguments.Get<float>("scale_floor") != 0 || arguments.Get<float>("global_scale") != 1)
    return Invalid("scale_floor or global_scale is given, but MX has neither; leave them out");
  return MxBlocks(x);
}

absl::StatusOr<BlockQuantize> FormatOf(const Arguments& arguments, const Blocks& blocks) {
  QUANTD_ASSIGN_OR_RETURN(BlockQuantize format, SymmetricOf(arguments, blocks));
  QUANTD_ASSIGN_OR_RETURN(format.scales.global_scale, GlobalScale(arguments));
  const auto given_max = arguments.Get<float>("dst_type_max");
  if (format.scales.is_mx()) format.dst_type_max = given_max;
  for (const char* name : {"zero_points", "negative_scales"}) {
    if (arguments.Get<bool>(name) && !IsInteger(format.y))
      return Invalid("%s is true, but dtype is %s; take int4 or int8", name, NameOf(format.y));
  }
  if (!arguments.Get<bool>("zero_points")) return format;
  if (given_max != 0 || arguments.Get<bool>("negative_scales")) {
    return Invalid(
        "zero_points is true, so the range of each block decides its scale; leave out dst_type_max "
        "and negative_scales");
  }
  return WithZeroPoints(format);
}

// Adds the statistics to `inputs`, in the computation's order.
absl::Status TakeStatistics(const Arguments& arguments, CalibratedQuantize& c,
                            std::vector<std::string>& inputs) {
  const auto has = [&](const char* name) { return arguments.FindInput(name) != nullptr; };
  if (has("cross") && has("input_cross"))
    return Invalid("cross and input_cross are both given; give one of them");
  c.has_gram = has("gram");
  c.cross = has("cross") ? Cross::kOfOutputs : has("input_cross") ? Cross::kOfInputs : Cross::kNone;
  if (c.cross != Cross::kNone && !c.has_gram)
    return Invalid("a cross matrix is given without gram; give the Gram matrix of the same tokens");
  if (const TensorSpec* output_gram = arguments.FindInput("output_gram")) {
    c.coupled_rows =
        std::clamp<int64_t>(output_gram->rank() == 2 ? output_gram->shape[1] : 1, 1, c.rows());
  }
  const std::pair<const char*, Shape> shapes[] = {{"gram", {c.columns(), c.columns()}},
                                                  {"cross", {c.rows(), c.columns()}},
                                                  {"input_cross", {c.columns(), c.columns()}},
                                                  {"output_gram", {c.rows(), c.coupled_rows}}};
  for (const auto& [name, shape] : shapes) {
    if (!has(name)) continue;
    if (const Shape& given = arguments.Input(name).shape; given != shape) {
      return Invalid("%s.shape is %s, but x.shape is [%d, %d]; give %s", name, ToString(given),
                     c.rows(), c.columns(), ToString(shape));
    }
    inputs.emplace_back(name);
  }
  return absl::OkStatus();
}

absl::Status TakeDampings(const Arguments& arguments, CalibratedQuantize& c) {
  for (const auto& [name, damping] : {std::pair("damping", &c.damping),
                                      {"cross_damping", &c.cross_damping},
                                      {"diagonal_damping", &c.diagonal_damping},
                                      {"output_damping", &c.output_damping}}) {
    *damping = arguments.Get<float>(name);
    if (*damping < 0) return Invalid("%s is %g; give 0 or more", name, *damping);
  }
  const std::optional<int64_t> tokens = arguments.Find<int64_t>("tokens");
  if (!tokens) return absl::OkStatus();
  if (*tokens < 0) return Invalid("tokens is %d; give 0 or more", *tokens);
  // As if a token of white noise had been seen for each column.
  const float shortfall =
      static_cast<float>(c.columns()) / static_cast<float>(std::max<int64_t>(*tokens, 1));
  c.damping += shortfall;
  c.cross_damping += kCrossDampingPerShortfall * shortfall;
  return absl::OkStatus();
}

absl::StatusOr<Plan> PlanCalibratedQuant(const Arguments& arguments) {
  const Shape& x = arguments.Input("x").shape;
  if (x.size() != 2 || std::min(x[0], x[1]) < 1 || std::max(x[0], x[1]) > kLargestSide) {
    return Invalid("x.shape is %s; give one matrix, with sides from 1 to %d", ToString(x),
                   kLargestSide);
  }
  QUANTD_ASSIGN_OR_RETURN(const Blocks blocks, BlocksOf(arguments, x));
  CalibratedQuantize c = {.candidates = arguments.Get<int64_t>("candidates"),
                          .negative_scales = arguments.Get<bool>("negative_scales")};
  if (c.candidates < 1 || c.candidates > CalibratedQuantize::kMostCandidates) {
    return Invalid("candidates is %d; give 1 to %d", c.candidates,
                   CalibratedQuantize::kMostCandidates);
  }
  QUANTD_ASSIGN_OR_RETURN(c.format, FormatOf(arguments, blocks));
  Plan plan = PlanOf(c.format, x, blocks.scale_shape);
  QUANTD_RETURN_IF_ERROR(TakeStatistics(arguments, c, plan.sliced_inputs));
  QUANTD_RETURN_IF_ERROR(TakeDampings(arguments, c));
  plan.launch = MakeLaunch(c);
  return plan;
}

OpSchema Schema() {
  using enum AttributeType;
  const auto statistic = [](absl::string_view name, absl::string_view help) {
    return InputSchema{name, help, {DType::kFloat32}, /*optional=*/true};
  };
  OpSchema schema = {
      .name = "calibrated_quant",
      .summary = "Searches a weight's scales and codes for the least error in its layer's output",
      .inputs = {statistic("gram",
                           "of the layer's inputs, [K, K]; without it, all columns count "
                           "alike"),
                 statistic("cross", "of those inputs with the outputs that are wanted, [N, K]"),
                 statistic("input_cross",
                           "in place of cross: of those inputs with the float model's, [K, K]"),
                 statistic("output_gram",
                           "of the gradients at the output, [N, B]: for each run of B rows, its "
                           "square on the diagonal")},
      .attributes =
          {{"row_block_size", "the rows in a block; 1 if left out", kInt},
           {"col_block_size", "the columns in a block; 128 if left out, and for MX 32", kInt},
           DstTypeMaxAttribute(),
           GlobalScaleAttribute(),
           {"zero_points", "whether each block gets a zero point", kBool, false},
           {"negative_scales", "whether a scale may be negative", kBool, false},
           {"candidates", "how many scales are tried; 1 takes the dynamic operators' own", kInt,
            int64_t{64}},
           {"tokens", "how many gram has seen; with fewer, it is trusted less", kInt},
           {"damping", "is added to gram's diagonal, times its mean", kFloat, 0.03},
           {"cross_damping", "the same, while x is fitted to a cross matrix", kFloat, 0.5},
           {"diagonal_damping", "is added to gram's diagonal, times itself", kFloat, 0.2},
           {"output_damping", "is added to output_gram's diagonal, times itself", kFloat, 0.7}},
      .outputs = {{"y", "the codes, in x's shape"},
                  {"scale", "one for each block; float8_e8m0 ones are shaped as for MX"},
                  {"zero_point", "with zero_points: the code that stands for 0, as int8"}},
  };
  std::vector<DType> codes = SymmetricDTypes();
  codes.insert(codes.end(), {DType::kFloat4E2M1, DType::kFloat4E1M2});
  std::vector<DType> scales = FloatInputDTypes();
  scales.insert(scales.end(), {DType::kFloat8E4M3, DType::kFloat8E8M0});
  return WithDynamicArguments(std::move(schema), codes, scales);
}

}  // namespace

namespace builtin {
std::vector<Op> calibrated_quant() { return {{Schema(), PlanCalibratedQuant}}; }
}  // namespace builtin

}  // namespace quantd
