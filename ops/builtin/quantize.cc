#include "base/errors.h"
#include "base/status_macros.h"
#include "ops/common.h"

namespace quantd {
namespace {

Rounding RoundingOf(absl::string_view mode) {
  if (mode == "floor") return Rounding::kFloor;
  if (mode == "ceil") return Rounding::kCeil;
  return mode == "trunc" ? Rounding::kTruncate : Rounding::kNearest;
}

absl::StatusOr<NzShape> LogicalNzShape(const Shape& storage, DType y) {
  if (BitsOf(y) != 4) {
    return Invalid(
        "format is nz, which is for 4-bit output, but dtype is %s; use int4, or format nd",
        NameOf(y));
  }
  constexpr int64_t kTilesPerStrip = NzShape::kOutputWidth / NzShape::kInputWidth;
  if (storage.size() != 5 || storage[1] % kTilesPerStrip != 0 || storage[3] != NzShape::kTileRows ||
      storage[4] != NzShape::kInputWidth) {
    return Invalid(
        "x.shape is %s, but format nz takes a logical [E, K, N] in its storage shape; give [E, "
        "N/16, K/16, 16, 16], with N a multiple of 64",
        ToString(storage));
  }
  return NzShape{storage[0], storage[2] * NzShape::kTileRows, storage[1] * NzShape::kInputWidth};
}

absl::StatusOr<int64_t> ChannelInnerExtent(const Arguments& arguments, const Shape& shape,
                                           Scaling scaling) {
  if (arguments.Input("scales").num_elements() == 1) {
    QUANTD_RETURN_IF_ERROR(CheckZeroPoints(arguments));
    return 1;
  }
  const int64_t rank = std::ssize(shape);
  const int64_t axis =
      arguments.Find<int64_t>("axis").value_or(scaling == Scaling::kDivide ? 1 : -1);
  if (scaling == Scaling::kMultiply && axis >= 0 && axis < rank - 1) {
    return Invalid(
        "axis is %d, which in multiply mode torch_npu reads as the last axis; write %d for "
        "dimension "
        "%d, or -1 for the last",
        axis, axis - rank, axis);
  }
  return InnerExtent(arguments, shape, axis);
}

absl::StatusOr<Plan> PlanQuantize(const Arguments& arguments) {
  const TensorSpec& x = arguments.Input("x");
  const bool divide = arguments.Get<bool>("div_mode");
  const bool square_scales = arguments.Get<bool>("sqrt_mode");
  const auto round_mode = arguments.Get<absl::string_view>("round_mode");
  Quantize quantize = {.x = x.dtype,
                       .y = arguments.Get<DType>("dtype"),
                       .elements = x.num_elements(),
                       .scaling = divide ? Scaling::kDivide : Scaling::kMultiply,
                       .rounding = RoundingOf(round_mode),
                       .squared = square_scales};
  if (!divide && quantize.y == DType::kInt32) quantize.y = DType::kInt4x8;
  if (divide && square_scales) {
    return Invalid(
        "sqrt_mode is true, but it is for multiply mode; set div_mode to false, or leave it out");
  }
  if (quantize.rounding != Rounding::kNearest && !IsInteger(quantize.y)) {
    return Invalid("round_mode is %s, which is for integer outputs, but dtype is %s; use round",
                   round_mode, NameOf(quantize.y));
  }

  Shape logical = x.shape;
  Shape output = x.shape;
  if (arguments.Get<absl::string_view>("format") == "nz") {
    QUANTD_ASSIGN_OR_RETURN(quantize.nz, LogicalNzShape(x.shape, quantize.y));
    logical = {quantize.nz->experts, quantize.nz->rows, quantize.nz->columns};
    output[1] = quantize.nz->columns / NzShape::kOutputWidth;
    output[4] = NzShape::kOutputWidth;
  }
  QUANTD_ASSIGN_OR_RETURN(quantize.channels.inner,
                          ChannelInnerExtent(arguments, logical, quantize.scaling));

  const auto bind = [check_finite = arguments.Get<bool>("check_finite")](const Residents& residents,
                                                                         Computation& computation) {
    auto& bound = computation.As<Quantize>();
    ChannelScales& channels = bound.channels;
    QUANTD_ASSIGN_OR_RETURN(channels.scales, ValuesOf(residents, "scales", check_finite));
    QUANTD_ASSIGN_OR_RETURN(channels.zero_points, ValuesOf(residents, "zero_points", check_finite));
    if (bound.squared) {
      for (float& scale : channels.scales) scale *= scale;
    }
    return absl::OkStatus();
  };
  return Plan{{{quantize.y, output}}, {"x"}, MakeLaunch(quantize), bind};
}

Op QuantizeOp() {
  std::vector<DType> outputs = SymmetricDTypes();
  outputs.insert(outputs.begin() + 1, {DType::kUint8, DType::kInt32});
  OpSchema schema = {
      .name = "quantize",
      .summary = "Quantizes with given scales: y = encode(x / scales + zero_points)",
      .inputs = {{"x", "the tensor to quantize", FloatInputDTypes()},
                 {"scales", "one scale, or one for each index along axis", FloatInputDTypes()},
                 {.name = "zero_points",
                  .help = "one for each scale, added before rounding",
                  .dtypes = ZeroPointDTypes(),
                  .optional = true}},
      .attributes = {{.name = "dtype",
                      .help = "y's dtype; in multiply mode int32 means int4x8",
                      .type = AttributeType::kDType,
                      .required = true,
                      .dtypes = outputs},
                     {"axis",
                      "the axis that scales runs along; by default 1, or -1 in multiply mode",
                      AttributeType::kInt},
                     {"div_mode", "divide by the scales; false multiplies by them",
                      AttributeType::kBool, true},
                     {"sqrt_mode", "in multiply mode, square the scales first",
                      AttributeType::kBool, false},
                     {.name = "round_mode",
                      .help = "how an integer output is rounded; round is to nearest even",
                      .type = AttributeType::kChoice,
                      .default_value = "round",
                      .choices = {"round", "floor", "ceil", "trunc"}},
                     {.name = "format",
                      .help = "nz reads and writes Ascend's FRACTAL_NZ tiles, for 4-bit output",
                      .type = AttributeType::kChoice,
                      .default_value = "nd",
                      .choices = {"nd", "nz"}},
                     CheckFiniteAttribute()},
      .outputs = {{"y", "the codes, in x's shape"}},
      .not_offered = {{"hybrid", "use round"}},
  };
  return {std::move(schema), PlanQuantize};
}

}  // namespace

namespace builtin {
std::vector<Op> quantize() { return {QuantizeOp()}; }
}  // namespace builtin

}  // namespace quantd
