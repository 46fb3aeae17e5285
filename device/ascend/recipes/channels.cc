// The computations that are given their scales.
#include <cmath>
#include <functional>

#include "absl/algorithm/container.h"
#include "base/status_macros.h"
#include "device/ascend/recipes/call_building.h"
#include "device/ascend/recipes/rectangles.h"

namespace quantd::ascend {
namespace {

// Elementwise work with a scale, and perhaps an offset, for each channel.
struct Channelwise {
  std::vector<Call> operator()(const Slab& slab) const;

  DType x;
  DType y;
  int64_t elements;
  const ChannelScales& channels;
  Resident scales;
  Resident offsets;
  // `axis` is -1 or -2, and follows from the rank. So it is never the only thing in which two calls
  // differ, which CANN's launch cache would overlook.
  std::function<Planned(const Descriptors&, int32_t axis)> plan;
  // For an operator that finds the axis in the scales' shape.
  bool scales_have_full_rank = false;
};

std::vector<Call> Channelwise::operator()(const Slab& slab) const {
  SlabCursor cursor(slab);
  std::vector<Call> calls;
  for (const Rectangle& part :
       Rectangles(slab.first_unit * kSpanElements, ElementsIn(slab, elements),
                  std::ssize(channels.scales), channels.inner)) {
    Shape shape = {part.outer, part.channels};
    Shape scale_shape = {part.channels};
    if (part.channels == 1) {
      shape = {1, part.size()};
    } else if (part.inner > 1) {
      shape.push_back(part.inner);
      if (scales_have_full_rank) scale_shape = {1, part.channels, 1};
    }
    const int32_t axis = shape.size() == 3 ? -2 : -1;
    Call& call = calls.emplace_back(
        Call{.inputs = {cursor.Read(0, {x, shape})},
             .outputs = {cursor.Write(0, {y, shape})},
             .plan = [this, axis](const Descriptors& t) { return plan(t, axis); }});
    scales.AddTo(call, scale_shape, part.first_channel);
    offsets.AddTo(call, scale_shape, part.first_channel);
  }
  return calls;
}

bool AlongLastAxis(const ChannelScales& channels) {
  return channels.inner == 1 || channels.scales.size() == 1;
}

constexpr char kAnyAxis[] = "takes these scales along another axis than the last";

absl::StatusOr<Recipe> Divide(const Quantize& c, Target target) {
  const Cann& cann = target.cann;
  QUANTD_RETURN_IF_ERROR(Require(target, Work::kDivide, c.x, c.y));
  QUANTD_RETURN_IF_ERROR(Require(cann.quantize));
  if (c.rounding != Rounding::kNearest)
    return Decline("the dividing kernel only rounds to nearest");

  DType zero_point_dtype = target.chip.float_zero_points ? DType::kFloat32 : DType::kInt32;
  if (c.x == DType::kBFloat16) zero_point_dtype = c.x;
  QUANTD_ASSIGN_OR_RETURN(const Resident scales, Resident::Of("scales", c.channels.scales, c.x));
  QUANTD_ASSIGN_OR_RETURN(const Resident zero_points,
                          Resident::Of("zero_points", c.channels.zero_points, zero_point_dtype));
  const auto plan = [&](const Descriptors& t, int32_t axis) {
    return cann.quantize.Plan(t.in[0], t.in[1], t.in[2], AclTypeOf(c.y), axis, t.out[0]);
  };
  return Channelwise{c.x, c.y, c.elements, c.channels, scales, zero_points, plan};
}

absl::Status RequireAscendQuant(Target target) {
  if (target.cann.ascend_quant && target.chip.multiplies_without_axis) return absl::OkStatus();
  return Require(target.cann.ascend_quant_v3);
}

Planned PlanAscendQuant(const Cann& cann, const Descriptors& t, Rounding rounding, DType y,
                        int32_t axis) {
  constexpr const char* kModes[] = {"round", "floor", "ceil", "trunc"};
  const char* mode = kModes[static_cast<int>(rounding)];
  constexpr bool kSquareScales = false;  // A launch holds them squared already.
  if (cann.ascend_quant_v3) {
    return cann.ascend_quant_v3.Plan(t.in[0], t.in[1], t.in[2], kSquareScales, mode, AclTypeOf(y),
                                     axis, t.out[0]);
  }
  return cann.ascend_quant.Plan(t.in[0], t.in[1], t.in[2], kSquareScales, mode, AclTypeOf(y),
                                t.out[0]);
}

absl::StatusOr<Recipe> Multiply(const Quantize& c, Target target) {
  const Cann& cann = target.cann;
  QUANTD_RETURN_IF_ERROR(Require(target, Work::kMultiply, c.x, c.y));
  QUANTD_RETURN_IF_ERROR(RequireAscendQuant(target));
  if (!AlongLastAxis(c.channels)) {
    QUANTD_RETURN_IF_ERROR(Require(target, target.chip.multiplies_any_axis, kAnyAxis));
    QUANTD_RETURN_IF_ERROR(Require(cann.ascend_quant_v3));
  }
  QUANTD_ASSIGN_OR_RETURN(const Resident scales, Resident::Of("scales", c.channels.scales, c.x));
  QUANTD_ASSIGN_OR_RETURN(const Resident offsets,
                          Resident::Of("zero_points", c.channels.zero_points, c.x));
  const auto plan = [&](const Descriptors& t, int32_t axis) {
    return PlanAscendQuant(cann, t, c.rounding, c.y, axis);
  };
  return Channelwise{c.x, c.y, c.elements, c.channels, scales, offsets, plan};
}

absl::StatusOr<Recipe> QuantizeNz(const Quantize& c, Target target) {
  constexpr int64_t kRowMultiple = 256;
  constexpr int64_t kWordsPerRow = NzShape::kOutputWidth / InfoOf(DType::kInt4x8).packing;
  const Cann& cann = target.cann;
  QUANTD_RETURN_IF_ERROR(Require(target, Work::kQuantizeNz, c.x, c.y));
  QUANTD_RETURN_IF_ERROR(RequireAscendQuant(target));
  if (c.rounding != Rounding::kNearest || !c.channels.zero_points.empty() ||
      absl::c_any_of(c.channels.scales, [](float scale) { return scale != 1; })) {
    return Decline("the NZ kernel ignores scales, zero points and the rounding mode");
  }
  if (c.nz->rows % kRowMultiple != 0) {
    return Decline("the NZ kernel takes a multiple of %d rows, not %d", kRowMultiple, c.nz->rows);
  }
  QUANTD_ASSIGN_OR_RETURN(const Resident one, Resident::Of("scales", c.channels.scales, c.x));
  return [&c, &cann, one](const Slab& slab) {
    // Each strip is stored like a matrix of its own. The codes come as int32 words.
    SlabCursor cursor(slab);
    Call call = {
        .inputs = {cursor.Read(0, {c.x, {slab.num_units, c.nz->rows, NzShape::kOutputWidth}})},
        .outputs = {cursor.Write(0, {DType::kInt32, {slab.num_units, c.nz->rows, kWordsPerRow}})},
        .plan = [&](const Descriptors& t) {
          return PlanAscendQuant(cann, t, c.rounding, DType::kInt32, -1);
        }};
    call.inputs[0].nz_width = NzShape::kInputWidth;
    call.outputs[0].nz_width = kWordsPerRow;
    one.AddTo(call, {1});
    return std::vector{call};
  };
}

absl::Status RequireAntiQuant(Target target, DType x, DType y) {
  QUANTD_RETURN_IF_ERROR(Require(target, Work::kDequantize, x, y));
  return Require(target.cann.anti_quant);
}

Planned PlanAntiQuant(const Cann& cann, const Descriptors& t, DType y) {
  return cann.anti_quant.Plan(t.in[0], t.in[1], t.in[2], AclTypeOf(y), /*sqrt mode*/ false,
                              t.out[0]);
}

bool StaysFinite(const ChannelDequantize& c) {
  const ChannelScales& channels = c.channels;
  const float most = WithFormat(FloatInputFormats{}, c.y, [](auto y) { return decltype(y)::kMax; });
  for (size_t i = 0; i < channels.scales.size(); ++i) {
    const float shift = channels.zero_points.empty() ? 0 : std::abs(channels.zero_points[i]);
    if (!((LargestValue(c.x) + 1 + shift) * std::abs(channels.scales[i]) <= most)) return false;
  }
  return true;
}

}  // namespace

absl::StatusOr<Recipe> MakeRecipe(const Quantize& c, Target target) {
  QUANTD_RETURN_IF_ERROR(RequireFinite("scales", c.channels.scales));
  QUANTD_RETURN_IF_ERROR(RequireFinite("zero_points", c.channels.zero_points));
  if (c.nz) return QuantizeNz(c, target);
  return c.scaling == Scaling::kDivide ? Divide(c, target) : Multiply(c, target);
}

absl::StatusOr<Recipe> MakeRecipe(const ChannelDequantize& c, Target target) {
  const Cann& cann = target.cann;
  const Chip& chip = target.chip;
  QUANTD_RETURN_IF_ERROR(RequireAntiQuant(target, c.x, c.y));
  if (!AlongLastAxis(c.channels))
    QUANTD_RETURN_IF_ERROR(Require(target, chip.dequantizes_any_axis, kAnyAxis));
  if (!chip.has_infinity && !StaysFinite(c)) {
    return Decline("these scales could overflow, and the %s has no infinity", chip.family);
  }
  // The kernel adds its offset.
  std::vector<float> negated = c.channels.zero_points;
  for (float& offset : negated) offset = -offset;
  QUANTD_ASSIGN_OR_RETURN(const Resident scales,
                          Resident::Of("scales", c.channels.scales, DType::kFloat32));
  QUANTD_ASSIGN_OR_RETURN(const Resident offsets,
                          Resident::Of("zero_points", negated, DType::kFloat32));
  const auto plan = [&](const Descriptors& t, int32_t /*axis*/) {
    return PlanAntiQuant(cann, t, c.y);
  };
  return Channelwise{c.x,    c.y,     c.elements, c.channels,
                     scales, offsets, plan,       /*scales_have_full_rank=*/true};
}

// Blocks that are one row high and all as wide are the rows of another matrix.
absl::StatusOr<Recipe> MakeRecipe(const BlockDequantize& c, Target target) {
  if (c.scales.global_scale != 1) return Decline("the kernel has no global_scale");
  if (c.scales.is_mx()) return DequantizeMx(c, target);
  const Cann& cann = target.cann;
  const BlockGrid& grid = c.scales.grid;
  const DType scales = c.scales.dtype;
  QUANTD_RETURN_IF_ERROR(RequireAntiQuant(target, c.x, c.y));
  QUANTD_RETURN_IF_ERROR(Require(target, target.chip.dequantizes_any_axis, kAnyAxis));
  if (grid.block_rows != 1 || grid.columns % grid.block_columns != 0 ||
      grid.block_columns % InfoOf(FormatDType(c.x)).packing != 0) {
    return Decline("the kernel takes blocks of one row and whole bytes, with no ragged edge");
  }
  if (c.scales.zero_points)
    return Decline("the kernel adds its offsets, so it takes no zero points");
  if (scales != DType::kFloat32 && !(scales == DType::kBFloat16 && IsInteger(c.x))) {
    return Decline("the kernel takes no %s scales for %s", NameOf(scales), NameOf(c.x));
  }
  return [&](const Slab& slab) {
    SlabCursor cursor(slab);
    const int64_t blocks = slab.num_units * grid.blocks_per_band;
    const Shape shape = {blocks, grid.block_columns};
    return std::vector{Call{
        .inputs = {cursor.Read(0, {c.x, shape}), cursor.Read(1, {c.scales.dtype, {blocks, 1}})},
        .outputs = {cursor.Write(0, {c.y, shape})},
        .plan = [&](const Descriptors& t) { return PlanAntiQuant(cann, t, c.y); }}};
  };
}

}  // namespace quantd::ascend
