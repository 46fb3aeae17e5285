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

// Returns y and scale for the blocks of the last two dimensions.
std::vector<Tensor> ByBlock(const TensorSpec& y, const std::vector<float>& values,
                            reference::BlockSize block, DType scale_dtype, int64_t scales_per_band,
                            const std::function<reference::Code(float amax)>& scale_code,
                            const std::function<float(float value, float amax)>& scaled) {
  const int64_t columns = y.shape.back();
  const int64_t rows = y.rank() > 1 ? y.shape[y.rank() - 2] : 1;
  const int64_t bands = CeilDiv(rows, block.rows);
  const auto block_of = [&](int64_t i) {
    const int64_t band = i / columns / rows * bands + i / columns % rows / block.rows;
    return band * scales_per_band + i % columns / block.columns;
  };
  std::vector<float> amaxes(y.num_elements() / columns / rows * bands * scales_per_band);
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    float& amax = amaxes[block_of(i)];
    if (std::isnan(values[i]) || std::abs(values[i]) > amax) amax = std::abs(values[i]);
  }
  Codes codes(values.size());
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    codes[i] = Encode(y.dtype, scaled(values[i], amaxes[block_of(i)]));
  }
  Codes scales(amaxes.size());
  std::ranges::transform(amaxes, scales.begin(), scale_code);
  return {FromCodes(y, codes), FromCodes({scale_dtype, {std::ssize(scales)}}, scales)};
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

std::vector<Tensor> QuantizeRows(const Tensor& x, const std::optional<Tensor>& smooth_scales,
                                 DType to, float limit, Family family) {
  std::vector<float> values = FloatsOf(x);
  if (smooth_scales && family >= Family::kA2) {
    const std::vector<float> factors = FloatsOf(*smooth_scales);
    for (size_t i = 0; i < values.size(); ++i) values[i] *= factors[i % factors.size()];
  }
  const auto scale = [=](float amax) { return Flush(amax * (1 / limit)); };
  return ByBlock(
      {to, x.spec.shape}, values, {1, x.spec.shape.back()}, kFloat32, 1,
      [&](float amax) { return BitsOfFloat(scale(amax)); },
      [&](float value, float amax) {
        return family == Family::k950 ? RoughlyDivide(value, scale(amax)) : value * (limit / amax);
      });
}

std::vector<Tensor> QuantizeBlocks(const Tensor& x, reference::BlockSize block, DType to,
                                   Family family) {
  const auto limit = static_cast<float>(reference::Largest(to));
  const auto scale = [=](float amax) {
    return family == Family::k950 ? RoughlyDivide(amax, limit) : Flush(amax * (1 / limit));
  };
  return ByBlock(
      {to, x.spec.shape}, FloatsOf(x), block, kFloat32, CeilDiv(x.spec.shape.back(), block.columns),
      [&](float amax) { return BitsOfFloat(scale(amax)); },
      [&](float value, float amax) {
        return family == Family::k950 ? RoughlyDivide(value, scale(amax))
                                      : value * (Flush(1 / amax) * limit);
      });
}

std::vector<Tensor> QuantizeMx(const Tensor& x, DType to, float limit) {
  return ByBlock(
      {to, x.spec.shape}, FloatsOf(x), {1, 32}, kFloat8E8M0, 2 * CeilDiv(x.spec.shape.back(), 64),
      [&](float amax) { return MxCode(amax, to, limit); },
      [&](float value, float amax) {
        if (!std::isfinite(amax)) return NAN;
        // A block of subnormals counts as zero.
        return std::isnormal(amax) ? std::ldexp(value, 127 - MxCode(amax, to, limit)) : value * 0;
      });
}

std::vector<Tensor> FlatQuantInt4(const Tensor& u, float clip_ratio) {
  std::vector<float> values = FloatsOf(u);
  for (float& value : values) value = RoundTo(kFloat16, value);
  const int64_t token = u.spec.shape[1] * u.spec.shape[2];
  return ByBlock(
      {kInt4, {u.spec.shape[0], token}}, values, {1, token}, kFloat32, 1,
      [&](float amax) { return BitsOfFloat(amax * clip_ratio / 7); },
      [&](float value, float amax) {
        return RoundTo(kFloat16, value * (amax == 0 ? 7 : 7 / clip_ratio / amax));
      });
}

}  // namespace quantd::stand_in::numerics
