#include "tests/reference/operators.h"

#include <algorithm>
#include <bit>
#include <cfloat>
#include <cmath>
#include <functional>
#include <vector>

#include "base/math.h"
#include "tests/reference/tensors.h"

namespace quantd::reference {
namespace {

// How a tensor's elements share scales.
struct Grouping {
  Shape scale_shape;
  // From an element's row-major index to its scale's.
  std::function<int64_t(int64_t)> scale_of;
};

Grouping Whole() {
  return {{1}, [](int64_t) { return int64_t{0}; }};
}

Grouping AlongAxis(const Shape& shape, int64_t axis) {
  if (axis < 0) axis += std::ssize(shape);
  const int64_t extent = shape[axis];
  const int64_t stride = NumElements(absl::MakeSpan(shape).subspan(axis + 1));
  return {{extent}, [=](int64_t i) { return i / stride % extent; }};
}

Grouping ByRow(const Shape& shape) {
  return {Shape(shape.begin(), shape.end() - 1),
          [columns = shape.back()](int64_t i) { return i / columns; }};
}

Grouping ByBlock(Shape shape, BlockSize block) {
  const int64_t rows = shape[shape.size() - 2];
  const int64_t columns = shape.back();
  const int64_t down = shape[shape.size() - 2] = CeilDiv(rows, block.rows);
  const int64_t across = shape.back() = CeilDiv(columns, block.columns);
  return {shape, [=](int64_t i) {
            const int64_t batch = i / columns / rows;
            const int64_t row = i / columns % rows;
            return (batch * down + row / block.rows) * across + i % columns / block.columns;
          }};
}

Grouping ByMxBlock(const Shape& shape, MxBlock block) {
  const int64_t rank = std::ssize(shape);
  const int64_t axis = (block.axis + rank) % rank;
  Shape divisors(rank, 1);
  divisors[axis] = 2 * block.size;
  if (block.rows > 1) divisors[rank - 2] = block.rows;
  Shape pairs = shape;
  for (int64_t d = 0; d < rank; ++d) pairs[d] = CeilDiv(shape[d], divisors[d]);
  Shape scale_shape = pairs;
  scale_shape.push_back(2);
  return {scale_shape, [=](int64_t i) {
            int64_t scale = 0;
            for (int64_t d = rank - 1, stride = 2; d >= 0; i /= shape[d], stride *= pairs[d--]) {
              scale += i % shape[d] / divisors[d] * stride;
              if (d == axis) scale += i % shape[d] / block.size % 2;
            }
            return scale;
          }};
}

std::vector<float> AmaxOfGroups(const std::vector<float>& values, const Grouping& grouping) {
  std::vector<float> amaxes(NumElements(grouping.scale_shape));
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    float& amax = amaxes[grouping.scale_of(i)];
    if (std::isnan(values[i]) || std::abs(values[i]) > amax) amax = std::abs(values[i]);
  }
  return amaxes;
}

float Divide(float a, float b, int ulps) {
  const float quotient = a / b;
  if (ulps == 0 || !std::isnormal(quotient)) return quotient;
  const int32_t moved = std::bit_cast<int32_t>(std::abs(quotient)) + ulps;
  return std::copysign(std::bit_cast<float>(std::min(moved, 0x7F7FFFFF)), quotient);
}

// encode(value / scale), for each value.
Tensor EncodeQuotients(const TensorSpec& spec, const std::vector<float>& values,
                       const std::vector<float>& scales, const Grouping& grouping, int ulps) {
  std::vector<Code> codes(values.size());
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    codes[i] = Encode(spec.dtype, Divide(values[i], scales[grouping.scale_of(i)], ulps));
  }
  return FromCodes(spec, codes);
}

Code PackScale(float scale, int64_t round_mode) {
  const auto bits = std::bit_cast<uint32_t>(scale);
  Code kept = bits >> 13;
  const Code dropped = bits % 0x2000;
  if (round_mode == 1) {
    if (std::fpclassify(scale) == FP_SUBNORMAL) return bits & 0x80000000;
    if (dropped > 0x1000 || (dropped == 0x1000 && kept % 2 == 1)) ++kept;
  }
  return kept << 13;
}

Code PackOffset(float offset) {
  if (std::isnan(offset)) return 0;
  const auto whole = static_cast<int>(std::clamp(std::rint(offset), -256.0F, 255.0F));
  return static_cast<Code>(whole < 0 ? whole + 512 : whole) << 37;
}

// [rows, depth] @ [depth, columns].
std::vector<float> Multiply(const float* a, const float* b, int64_t rows, int64_t depth,
                            int64_t columns) {
  std::vector<double> sums(rows * columns);
  for (int64_t i = 0; i < rows; ++i) {
    for (int64_t k = 0; k < depth; ++k) {
      const double factor = a[i * depth + k];
      for (int64_t j = 0; j < columns; ++j) sums[i * columns + j] += factor * b[k * columns + j];
    }
  }
  return {sums.begin(), sums.end()};
}

int64_t ActiveTokens(int64_t tokens, const FlatQuantOptions& options) {
  if (!options.group_list) return tokens;
  const std::vector<Code> entries = CodesOf(*options.group_list);
  Code count = 0;
  for (size_t i = 0; i < entries.size(); ++i) {
    if (options.group_list_type == 0) {
      count = entries[i];
    } else if (options.group_list_type == 1 || i % 2 == 1) {
      count += entries[i];
    }
  }
  return count == 0 ? tokens : static_cast<int64_t>(count);
}

Tensor ZeroTokensFrom(int64_t first, const Tensor& tensor) {
  std::vector<Code> codes = CodesOf(tensor);
  const int64_t token = NumElements(absl::MakeSpan(tensor.spec.shape).subspan(1));
  std::fill(codes.begin() + first * token, codes.end(), 0);
  return FromCodes(tensor.spec, codes);
}

Quantized QuantizeTokens(const Tensor& u, const FlatQuantOptions& options,
                         const Deviation& deviation) {
  const Shape& shape = u.spec.shape;
  if (options.dtype == DType::kFloat4E2M1) {
    const Tensor flat = {{DType::kFloat32, {shape[0], shape[1] * shape[2]}}, u.bytes};
    return DynamicMxQuant(DTypeCast(flat, DType::kBFloat16), options.dtype, options.dst_type_max);
  }
  const Grouping tokens = AlongAxis(shape, 0);
  const std::vector<float> values = FloatsOf(u);
  std::vector<float> scales = AmaxOfGroups(values, tokens);
  for (float& scale : scales) scale = Divide(scale * options.clip_ratio, 7, deviation.scale_ulps);
  return {EncodeQuotients({options.dtype, shape}, values, scales, tokens, deviation.quotient_ulps),
          FromFloats({DType::kFloat32, tokens.scale_shape}, scales)};
}

Code DynamicScale(float amax, const DynamicOptions& options, const Deviation& deviation) {
  if (!std::isfinite(amax)) return CastValue(amax, options.scale_dtype);
  const float limit =
      options.dst_type_max != 0 ? options.dst_type_max : static_cast<float>(Largest(options.dtype));
  const float scale = std::max(Divide(amax, limit, deviation.scale_ulps) * options.global_scale,
                               options.scale_floor);
  const Code code = Encode(options.scale_dtype, std::min(scale, options.scale_ceiling));
  // Code 1 is the smallest positive value.
  return code == 0 && amax != 0 ? 1 : code;
}

Quantized QuantizeGroups(const Shape& shape, const std::vector<float>& values,
                         const Grouping& grouping, const DynamicOptions& options,
                         const Deviation& deviation) {
  std::vector<Code> codes;
  for (const float amax : AmaxOfGroups(values, grouping)) {
    codes.push_back(DynamicScale(amax, options, deviation));
  }
  const Tensor scale = FromCodes({options.scale_dtype, grouping.scale_shape}, codes);
  std::vector<float> divisors = FloatsOf(scale);
  for (float& divisor : divisors) divisor /= options.global_scale;
  return {
      EncodeQuotients({options.dtype, shape}, values, divisors, grouping, deviation.quotient_ulps),
      scale};
}

int MxScale(float amax, DType dtype, double dst_type_max) {
  if (!std::isfinite(amax)) return 0xFF;
  if (amax == 0) return 0;
  if (dst_type_max == 0) {
    return std::clamp(std::ilogb(amax) - std::ilogb(Largest(dtype)) + 127, 0, 254);
  }
  int code = 0;
  for (double reach = dst_type_max * 0x1p-127; code < 254 && amax > reach; reach *= 2) ++code;
  return code;
}

Grouping DequantizeGrouping(const Shape& shape, const TensorSpec& scales,
                            const DequantizeOptions& options) {
  if (scales.dtype == DType::kFloat8E8M0) return ByMxBlock(shape, options.mx);
  if (scales.num_elements() == 1) return Whole();
  if (options.axis) return AlongAxis(shape, *options.axis);
  return options.block ? ByBlock(shape, *options.block) : ByRow(shape);
}

}  // namespace

Tensor Quantize(const Tensor& x, const Tensor& scales, const std::optional<Tensor>& zero_points,
                const QuantizeOptions& options, const Deviation& deviation) {
  const Tensor logical = options.nz ? FromNz(x) : x;
  const Shape& shape = logical.spec.shape;
  const std::vector<float> values = FloatsOf(logical);
  const std::vector<float> factors = FloatsOf(scales);
  const std::vector<float> offsets = zero_points ? FloatsOf(*zero_points) : std::vector<float>();
  const int64_t axis = options.axis.value_or(options.div_mode ? 1 : -1);
  const Grouping channels = factors.size() == 1 ? Whole() : AlongAxis(shape, axis);

  std::vector<Code> codes(values.size());
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    const int64_t channel = channels.scale_of(i);
    const float scale = options.sqrt_mode ? factors[channel] * factors[channel] : factors[channel];
    float value =
        options.div_mode ? Divide(values[i], scale, deviation.quotient_ulps) : values[i] * scale;
    if (zero_points) value += offsets[channel];
    codes[i] = Encode(options.dtype, value, options.round_mode);
  }
  const Tensor y = FromCodes({options.dtype, shape}, codes);
  return options.nz ? ToNz(y, 64) : y;
}

Tensor DTypeCast(const Tensor& x, DType dtype, bool saturate, const Deviation& deviation) {
  const DType from = x.spec.dtype;
  const bool twice = deviation.through_bfloat16 && BitsOf(dtype) == 4 && !IsInteger(dtype);
  std::vector<Code> codes = CodesOf(x);
  for (Code& code : codes) {
    code = twice ? Encode(dtype, RoundTo(DType::kBFloat16, Decode(from, code)))
                 : CastCode(from, code, dtype, saturate);
  }
  return FromCodes({dtype, x.spec.shape}, codes);
}

Tensor TransQuantParam(const Tensor& scale, const std::optional<Tensor>& offset,
                       int64_t round_mode) {
  Shape shape = scale.spec.shape;
  if (offset && shape.size() == 1 && shape[0] <= offset->spec.shape[0]) shape = offset->spec.shape;
  const std::vector<float> scales = FloatsOf(scale);
  const std::vector<float> offsets = offset ? FloatsOf(*offset) : std::vector<float>{0};
  std::vector<Code> words(NumElements(shape));
  for (size_t i = 0; i < words.size(); ++i) {
    words[i] = PackScale(scales[i % scales.size()], round_mode) |
               PackOffset(offsets[i % offsets.size()]) | Code{1} << 46;
  }
  return FromCodes({DType::kInt64, shape}, words);
}

Tensor KroneckerTransform(const Tensor& x, const Tensor& p1, const Tensor& p2) {
  const int64_t m = x.spec.shape[1];
  const int64_t n = x.spec.shape[2];
  const std::vector<float> left = FloatsOf(p1);
  const std::vector<float> right = FloatsOf(p2);
  const std::vector<float> values = FloatsOf(x);
  std::vector<float> u;
  for (auto token = values.begin(); token != values.end(); token += m * n) {
    std::vector<float> t(token, token + m * n);
    if (!right.empty()) t = Multiply(t.data(), right.data(), m, n, n);
    for (float& value : t) value = static_cast<float>(RoundTo(x.spec.dtype, value));
    const std::vector<float> product = Multiply(left.data(), t.data(), m, m, n);
    u.insert(u.end(), product.begin(), product.end());
  }
  return FromFloats({DType::kFloat32, x.spec.shape}, u);
}

Quantized FlatQuant(const Tensor& x, const Tensor& p1, const Tensor& p2,
                    const FlatQuantOptions& options, const Deviation& deviation) {
  const auto [y, scale] = QuantizeTokens(KroneckerTransform(x, p1, p2), options, deviation);
  const int64_t active = ActiveTokens(x.spec.shape[0], options);
  return {ZeroTokensFrom(active, y), ZeroTokensFrom(active, scale)};
}

Quantized DynamicQuant(const Tensor& x, const std::optional<Tensor>& smooth_scales,
                       const DynamicOptions& options, const Deviation& deviation) {
  std::vector<float> values = FloatsOf(x);
  if (smooth_scales) {
    const std::vector<float> factors = FloatsOf(*smooth_scales);
    const std::vector<Code> ends =
        options.group_index ? CodesOf(*options.group_index) : std::vector<Code>();
    const size_t columns = x.spec.shape.back();
    for (size_t i = 0; i < values.size(); ++i) {
      const size_t group =
          std::ranges::count_if(ends, [&](Code end) { return end <= i / columns; });
      values[i] *= factors[group * columns + i % columns];
    }
  }
  return QuantizeGroups(x.spec.shape, values, ByRow(x.spec.shape), options, deviation);
}

Quantized DynamicBlockQuant(const Tensor& x, BlockSize block, const DynamicOptions& options,
                            const Deviation& deviation) {
  return QuantizeGroups(x.spec.shape, FloatsOf(x), ByBlock(x.spec.shape, block), options,
                        deviation);
}

WithZeroPoints DynamicAsymmetricQuant(const Tensor& x, BlockSize block,
                                      const DynamicOptions& options) {
  const Grouping blocks = ByBlock(x.spec.shape, block);
  const std::vector<float> values = FloatsOf(x);
  const bool is_whole = options.zero_point_dtype == DType::kInt8;
  std::vector<float> lows(NumElements(blocks.scale_shape), is_whole ? 0 : INFINITY);
  std::vector<float> highs(lows.size(), is_whole ? 0 : -INFINITY);
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    const int64_t j = blocks.scale_of(i);
    if (std::isnan(values[i]) || values[i] < lows[j]) lows[j] = values[i];
    if (std::isnan(values[i]) || values[i] > highs[j]) highs[j] = values[i];
  }

  const float most =
      options.dst_type_max != 0 ? options.dst_type_max : static_cast<float>(Largest(options.dtype));
  const float least = IsInteger(options.dtype) ? -most - 1 : -most;
  DynamicOptions by_width = options;
  by_width.dst_type_max = most - least;
  std::vector<Code> scale_codes;
  for (size_t i = 0; i < lows.size(); ++i) {
    float width = std::min(highs[i] - lows[i], FLT_MAX);
    if (std::isinf(lows[i]) || std::isinf(highs[i])) width = INFINITY;
    if (width == 0 && options.scale_floor == 0) width = std::abs(highs[i]);
    scale_codes.push_back(DynamicScale(std::abs(width), by_width, {}));
  }
  const Tensor scale = FromCodes({options.scale_dtype, blocks.scale_shape}, scale_codes);
  const std::vector<float> scales = FloatsOf(scale);
  std::vector<float> zeros;
  for (size_t i = 0; i < scales.size(); ++i) {
    if (is_whole) {
      const Code code = Encode(options.dtype, least - lows[i] / scales[i]);
      zeros.push_back(static_cast<float>(Decode(options.dtype, code)));
    } else {
      zeros.push_back(scales[i] != 0 && std::isfinite(scales[i]) ? most - highs[i] / scales[i] : 0);
    }
  }
  std::vector<Code> codes;
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    const int64_t j = blocks.scale_of(i);
    codes.push_back(Encode(options.dtype, values[i] / scales[j] + zeros[j]));
  }
  return {FromCodes({options.dtype, x.spec.shape}, codes), scale,
          FromFloats({options.zero_point_dtype, blocks.scale_shape}, zeros)};
}

Quantized DynamicMxQuant(const Tensor& x, DType dtype, float dst_type_max,
                         const MxOptions& options) {
  const Grouping blocks = ByMxBlock(x.spec.shape, options.block);
  const std::vector<float> values = FloatsOf(x);
  std::vector<Code> scales;
  for (const float amax : AmaxOfGroups(values, blocks)) {
    scales.push_back(
        MxScale(amax > 0 ? std::max(amax, options.max_low_bound) : amax, dtype, dst_type_max));
  }
  std::vector<Code> codes(values.size());
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    const auto scale = static_cast<int>(scales[blocks.scale_of(i)]);
    codes[i] =
        scale == 0xFF ? 0 : Encode(dtype, std::ldexp(values[i], 127 - scale), options.round_mode);
  }
  return {FromCodes({dtype, x.spec.shape}, codes),
          FromCodes({DType::kFloat8E8M0, blocks.scale_shape}, scales)};
}

Tensor Dequantize(const Tensor& x, const Tensor& scales, const std::optional<Tensor>& zero_points,
                  const DequantizeOptions& options) {
  const Grouping grouping = DequantizeGrouping(x.spec.shape, scales.spec, options);
  const std::vector<float> factors = FloatsOf(scales);
  const std::vector<float> offsets = zero_points ? FloatsOf(*zero_points) : std::vector<float>();
  std::vector<float> values = FloatsOf(x);
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    if (zero_points) values[i] -= offsets[grouping.scale_of(i)];
    values[i] *= factors[grouping.scale_of(i)] / options.global_scale;
  }
  return FromFloats({options.dtype, x.spec.shape}, values);
}

Tensor WholeAmax(const Tensor& x) {
  return FromFloats({DType::kFloat32, {}}, AmaxOfGroups(FloatsOf(x), Whole()));
}

}  // namespace quantd::reference
