#include "ops/common.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "absl/algorithm/container.h"
#include "base/errors.h"
#include "base/status_macros.h"

namespace quantd {

std::vector<DType> FloatInputDTypes() {
  return {DType::kFloat32, DType::kFloat16, DType::kBFloat16};
}

std::vector<DType> ZeroPointDTypes() {
  return {DType::kFloat32, DType::kFloat16, DType::kBFloat16,
          DType::kInt8,    DType::kUint8,   DType::kInt32};
}

std::vector<DType> SymmetricDTypes() {
  return {DType::kInt8,     DType::kInt4,       DType::kInt4x8,
          DType::kHiFloat8, DType::kFloat8E4M3, DType::kFloat8E5M2};
}

absl::StatusOr<std::vector<float>> ValuesOf(const Residents& residents, absl::string_view name,
                                            bool check_finite) {
  const auto input = residents.find(std::string(name));
  if (input == residents.end()) return std::vector<float>();
  std::vector<float> values = ToFloats(input->second);
  // Without an early exit, so that the usual case is a vector loop.
  int faults = 0;
  for (const float value : values) faults |= std::isfinite(value) ? 0 : 1;
  if (faults == 0 || !check_finite) return values;
  const auto fault = absl::c_find_if_not(values, [](float value) { return std::isfinite(value); });
  return Invalid("%s[%d] is %g; give finite values", name, fault - values.begin(), *fault);
}

AttributeSchema CheckFiniteAttribute() {
  return {"check_finite", "refuse a NaN or an infinity among the scales and offsets",
          AttributeType::kBool, true};
}

absl::StatusOr<int64_t> DimensionOf(int64_t axis, const Shape& shape) {
  const int64_t rank = std::ssize(shape);
  if (-rank <= axis && axis < rank) return axis < 0 ? axis + rank : axis;
  return Invalid("axis is %d, but x.shape is %s; use an axis from %d to %d", axis, ToString(shape),
                 -rank, rank - 1);
}

absl::Status CheckZeroPoints(const Arguments& arguments, const Shape& broadcast) {
  const TensorSpec& scales = arguments.Input("scales");
  const TensorSpec* zero_points = arguments.FindInput("zero_points");
  if (zero_points == nullptr) return absl::OkStatus();
  const Shape& shape = zero_points->shape;
  if (zero_points->num_elements() == scales.num_elements() &&
      (scales.num_elements() == 1 || shape.size() == 1 || shape == scales.shape ||
       shape == broadcast)) {
    return absl::OkStatus();
  }
  return Invalid(
      "zero_points.shape is %s, but scales.shape is %s; give one zero point for each scale, in the "
      "scales' shape",
      ToString(shape), ToString(scales.shape));
}

absl::StatusOr<int64_t> InnerExtent(const Arguments& arguments, const Shape& shape, int64_t axis) {
  const TensorSpec& scales = arguments.Input("scales");
  const int64_t rank = std::ssize(shape);
  if (rank == 0) {
    return Invalid("scales.shape is %s, but x is a scalar; give one scale", ToString(scales.shape));
  }
  QUANTD_ASSIGN_OR_RETURN(const int64_t dimension, DimensionOf(axis, shape));
  Shape broadcast(rank, 1);
  broadcast[dimension] = shape[dimension];
  if (scales.shape != Shape{shape[dimension]} && scales.shape != broadcast) {
    const auto fitting = absl::c_find(shape, scales.num_elements());
    const bool other_axis_fits = fitting != shape.end() && *fitting != shape[dimension];
    return Invalid(
        "scales.shape is %s, but x.shape is %s and axis is %d; give one scale or [%d] of them%s",
        ToString(scales.shape), ToString(shape), axis, shape[dimension],
        other_axis_fits ? absl::StrCat(", or set axis to ", fitting - shape.end()) : "");
  }
  QUANTD_RETURN_IF_ERROR(CheckZeroPoints(arguments, broadcast));
  return std::max<int64_t>(NumElements(absl::MakeConstSpan(shape).subspan(dimension + 1)), 1);
}

absl::StatusOr<TensorSpec> Reinterpreted(const Arguments& arguments, absl::string_view input,
                                         absl::string_view as) {
  TensorSpec spec = arguments.Input(input);
  const DType dtype = arguments.Find<DType>(as).value_or(spec.dtype);
  if (dtype == spec.dtype) return spec;
  const bool from_bytes = spec.dtype == DType::kUint8 && BitsOf(dtype) <= 8;
  const bool from_words = spec.dtype == DType::kInt32 && dtype == DType::kInt4x8;
  if (!from_bytes && !from_words) {
    return Invalid(
        "%s is %s, but %s is %s; it names only uint8 bytes as an 8- or 4-bit dtype, or int32 words "
        "as "
        "int4x8, so send those or leave it out",
        as, NameOf(dtype), input, NameOf(spec.dtype));
  }
  if (!spec.shape.empty()) spec.shape.back() *= BitsOf(spec.dtype) / BitsOf(dtype);
  spec.dtype = dtype;
  QUANTD_RETURN_IF_ERROR(WithContext(absl::StrCat("read as ", as), CheckSpec(input, spec)));
  return spec;
}

absl::StatusOr<float> DstTypeMax(const Arguments& arguments) {
  const auto value = arguments.Get<float>("dst_type_max");
  if (value == 0 || value >= std::numeric_limits<float>::min()) return value;
  return Invalid(
      "dst_type_max is %g; give 0 for the default, or a positive number of at least 2^-126", value);
}

}  // namespace quantd
