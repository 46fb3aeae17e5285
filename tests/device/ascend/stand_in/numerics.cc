#include "tests/device/ascend/stand_in/numerics.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <functional>

#include "base/math.h"
#include "tests/reference/tensors.h"

namespace quantd::stand_in::numerics {
namespace {

using enum DType;
using reference::CodesOf;
using reference::Encode;
using reference::FloatsOf;
using reference::FromCodes;
using Codes = std::vector<reference::Code>;

float Flush(float value) {
  return std::fpclassify(value) == FP_SUBNORMAL ? std::copysign(0.0F, value) : value;
}

// The 950's division may be a unit off, so here an inexact one is rounded the wrong way.
float RoughlyDivide(float a, float b) {
  const float quotient = Flush(a / b);
  const double exact = static_cast<double>(a) / b;
  if (!std::isnormal(quotient) || exact == quotient) return quotient;
  return std::nextafter(quotient, exact > quotient ? INFINITY : -INFINITY);
}

float RoundTo(DType dtype, float value) {
  return static_cast<float>(reference::RoundTo(dtype, value));
}

// Numbers the blocks of the last two dimensions.
struct Blocks {
  int64_t count() const { return NumElements(shape) / columns / rows * bands * per_band; }
  int64_t Of(int64_t element) const {
    const int64_t band = element / columns / rows * bands + element / columns % rows / size.rows;
    return band * per_band + element % columns / size.columns;
  }

  Shape shape;
  reference::BlockSize size;
  int64_t columns = shape.back();
  int64_t rows = shape.size() > 1 ? shape.end()[-2] : 1;
  int64_t bands = CeilDiv(rows, size.rows);
  int64_t per_band = CeilDiv(columns, size.columns);
};

// Returns y and scale.
std::vector<Tensor> ByBlock(DType to, const std::vector<float>& values, const Blocks& blocks,
                            DType scale_dtype,
                            const std::function<reference::Code(float amax)>& scale_code,
                            const std::function<float(float value, float amax)>& scaled,
                            reference::RoundMode rounding = reference::RoundMode::kNearest) {
  std::vector<float> amaxes(blocks.count());
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    float& amax = amaxes[blocks.Of(i)];
    if (std::isnan(values[i]) || std::abs(values[i]) > amax) amax = std::abs(values[i]);
  }
  Codes codes(values.size());
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    codes[i] = Encode(to, scaled(values[i], amaxes[blocks.Of(i)]), rounding);
  }
  Codes scales(amaxes.size());
  std::ranges::transform(amaxes, scales.begin(), scale_code);
  return {FromCodes({to, blocks.shape}, codes),
          FromCodes({scale_dtype, {std::ssize(scales)}}, scales)};
}

reference::Code BitsOfFloat(float value) { return std::bit_cast<uint32_t>(value); }

int MxCode(float amax, DType to, float limit) {
  if (!std::isfinite(amax)) return 0xFF;
  const auto bits = std::bit_cast<uint32_t>(amax);
  const int exponent = static_cast<int>(bits >> 23);
  const int emax = std::ilogb(reference::Largest(to));
  if (limit == 0) return std::max(exponent, emax) - emax;
  if (limit == 6 || limit == 7) {
    return exponent < 2 ? 0
                        : static_cast<int>(((bits >> 16) + (limit == 6 ? 0x3F : 0x1F)) >> 7) - 2;
  }
  const auto ratio = std::bit_cast<uint32_t>(amax * (1 / limit));
  const int field = static_cast<int>(ratio >> 23);
  return field + (field >= 1 && field <= 253 && ratio % (1 << 23) != 0 ? 1 : 0);
}

}  // namespace

Tensor Narrow(const Tensor& x, DType to, bool saturates) {
  if (!saturates || to == kFloat32) {
    return reference::DTypeCast(x, to, /*saturate=*/false, {.through_bfloat16 = true});
  }
  Codes codes = CodesOf(x);
  for (reference::Code& code : codes) code = Encode(to, reference::Decode(x.spec.dtype, code));
  return FromCodes({to, x.spec.shape}, codes);
}

Tensor Cast(const Tensor& x, DType to, Family family, bool saturates) {
  const DType from = x.spec.dtype;
  const bool from_float = InfoOf(from).kind == NumberKind::kFloat;
  if (InfoOf(to).kind == NumberKind::kFloat && BitsOf(to) <= 32) {
    const bool twice = IsInteger(from) && BitsOf(from) >= 32;
    return Narrow(twice ? reference::DTypeCast(x, kFloat32) : x, to, saturates);
  }
  // Before the 950 nothing is promised out of range, so the stand-in does not wrap there.
  if (family != Family::k950) return reference::DTypeCast(x, to, /*saturate=*/IsInteger(to));
  if (from_float && from != kFloat16 && to == kUint8) {
    return reference::DTypeCast(reference::DTypeCast(x, kInt64), to);
  }
  return reference::DTypeCast(x, to);
}

std::vector<Tensor> QuantizeLines(const Tensor& x, const std::optional<Tensor>& smooth_scales,
                                  reference::BlockSize line, DType to, float limit, Family family) {
  std::vector<float> values = FloatsOf(x);
  if (smooth_scales && family >= Family::kA2) {
    const std::vector<float> factors = FloatsOf(*smooth_scales);
    for (size_t i = 0; i < values.size(); ++i) values[i] *= factors[i % factors.size()];
  }
  const auto scale = [=](float amax) { return Flush(amax * (1 / limit)); };
  return ByBlock(
      to, values, {x.spec.shape, line}, kFloat32,
      [&](float amax) { return BitsOfFloat(scale(amax)); },
      [&](float value, float amax) {
        return family == Family::k950 ? RoughlyDivide(value, scale(amax)) : value * (limit / amax);
      });
}

std::vector<Tensor> QuantizeBlocks(const Tensor& x, reference::BlockSize block, DType to,
                                   float min_scale, Family family, int release) {
  const auto limit = static_cast<float>(reference::Largest(to));
  std::vector<float> values = FloatsOf(x);
  if (family == Family::kA2) {
    return ByBlock(
        to, values, {x.spec.shape, block}, kFloat32,
        [&](float amax) { return BitsOfFloat(std::min(Flush(amax * (1 / limit)), 1 / min_scale)); },
        [&](float value, float amax) {
          return value * std::max(Flush(1 / amax) * limit, min_scale);
        });
  }
  if (release < 91)
    std::ranges::replace_if(values, [](float v) { return !std::isfinite(v); }, 0.0F);
  const auto scale = [=](float amax) {
    const float quotient = RoughlyDivide(amax, limit);
    return std::isfinite(amax) ? std::min(quotient, RoughlyDivide(1, min_scale)) : quotient;
  };
  return ByBlock(
      to, values, {x.spec.shape, block}, kFloat32,
      [&](float amax) { return BitsOfFloat(release < 90 ? 1 / scale(amax) : scale(amax)); },
      [&](float value, float amax) { return RoughlyDivide(value, scale(amax)); });
}

std::vector<Tensor> QuantizeMx(const Tensor& x, DType to, const MxMode& mode) {
  Blocks blocks = {x.spec.shape, {mode.down ? mode.block : 1, mode.down ? 1 : mode.block}};
  int64_t& along_axis = mode.down ? blocks.bands : blocks.per_band;
  along_axis = RoundUp(along_axis, 2);
  const auto raised = [&](float amax) { return amax > 0 ? std::max(amax, mode.least_amax) : amax; };
  std::vector<Tensor> outputs = ByBlock(
      to, FloatsOf(x), blocks, kFloat8E8M0,
      [&](float amax) { return MxCode(raised(amax), to, mode.limit); },
      [&](float value, float amax) {
        if (!std::isfinite(amax)) return NAN;
        // A block of subnormals counts as zero.
        if (!std::isnormal(raised(amax))) return value * 0;
        return Flush(std::ldexp(value, 127 - MxCode(raised(amax), to, mode.limit)));
      },
      mode.rounding);
  if (!mode.down) return outputs;

  const Codes by_band = CodesOf(outputs[1]);
  Codes in_turn(by_band.size());
  for (int64_t i = 0; i < std::ssize(by_band); ++i) {
    const int64_t band = i / blocks.columns;
    in_turn[(band / 2 * blocks.columns + i % blocks.columns) * 2 + band % 2] = by_band[i];
  }
  return {outputs[0], FromCodes(outputs[1].spec, in_turn)};
}

std::vector<Tensor> FlatQuantInt4(const Tensor& u, float clip_ratio) {
  std::vector<float> values = FloatsOf(u);
  for (float& value : values) value = RoundTo(kFloat16, value);
  const int64_t token = u.spec.shape[1] * u.spec.shape[2];
  return ByBlock(
      kInt4, values, {{u.spec.shape[0], token}, {1, token}}, kFloat32,
      [&](float amax) { return BitsOfFloat(amax * clip_ratio / 7); },
      [&](float value, float amax) {
        return RoundTo(kFloat16, value * (amax == 0 ? 7 : 7 / clip_ratio / amax));
      });
}

std::vector<Tensor> QuantizeRanges(const Tensor& x, reference::BlockSize line, DType to,
                                   Family family) {
  const Blocks blocks = {x.spec.shape, line};
  const std::vector<float> values = FloatsOf(x);
  std::vector<float> lows(blocks.count(), INFINITY);
  std::vector<float> highs(blocks.count(), -INFINITY);
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    const int64_t j = blocks.Of(i);
    lows[j] = std::min(lows[j], values[i]);
    if (std::isnan(values[i]) || values[i] > highs[j]) highs[j] = values[i];
  }
  const auto most = static_cast<float>(reference::Largest(to));
  const float steps = 2 * most + 1;
  std::vector<float> scales;
  std::vector<float> offsets;
  for (int64_t j = 0; j < blocks.count(); ++j) {
    const float width = highs[j] - lows[j];
    scales.push_back(family == Family::k950 ? Flush(width * (1 / steps))
                                            : std::max(width / steps, 1e-12F));
    offsets.push_back(most - highs[j] / scales[j]);
  }
  Codes codes;
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    const int64_t j = blocks.Of(i);
    const float quotient =
        family == Family::k950 ? RoughlyDivide(values[i], scales[j]) : values[i] * (1 / scales[j]);
    codes.push_back(Encode(to, quotient + offsets[j]));
  }
  const TensorSpec each = {kFloat32, {blocks.count()}};
  return {FromCodes({to, x.spec.shape}, codes), reference::FromFloats(each, scales),
          reference::FromFloats(each, offsets)};
}

Tensor QuantMatmul(reference::MatmulArguments arguments, Family family) {
  const DType to = arguments.dtype;
  if (to == kInt32) return reference::QuantMatmul(arguments);
  Tensor& scale = arguments.scale.value();
  Codes words = CodesOf(scale);
  if (scale.spec.dtype == kUint64) scale.spec.dtype = kInt64;
  // One scale for all goes through the matrix unit, which keeps 19 bits of it.
  if (family == Family::k950 && scale.spec == TensorSpec{kFloat32, {1}})
    scale = FromCodes(scale.spec, {words[0] >> 13 << 13});
  arguments.dtype = kFloat32;
  const Tensor exact = reference::QuantMatmul(arguments);
  // No source says whether it saturates, so this assumes the worse.
  if (to != kInt8) return Narrow(exact, to, /*saturates=*/true);

  // It rounds to 9 bits, adds the offset, and saturates to a byte that bit 46 makes signed.
  Codes codes;
  const std::vector<float> values = FloatsOf(exact);
  for (size_t i = 0; i < values.size(); ++i) {
    const reference::Code word = words[i % words.size()];
    const auto offset = static_cast<float>(static_cast<int64_t>(word << 18) >> 55);
    const float sum = std::clamp(std::rint(values[i]), -256.0F, 255.0F) + offset;
    codes.push_back(Encode((word >> 46) % 2 == 1 ? kInt8 : kUint8, sum));
  }
  return FromCodes({to, exact.spec.shape}, codes);
}

}  // namespace quantd::stand_in::numerics
