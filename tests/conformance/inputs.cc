#include "tests/conformance/inputs.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/math.h"
#include "tests/reference/tensors.h"

namespace quantd::test {
namespace {

using reference::Code;
using reference::Real;

template <typename Next>
Tensor Generate(const TensorSpec& spec, Next next) {
  std::vector<float> values(spec.num_elements());
  std::generate(values.begin(), values.end(), next);
  return reference::FromFloats(spec, values);
}

Tensor Packed(DType dtype, const std::vector<Code>& codes) {
  return RepeatCodes({dtype, {RoundUp(std::ssize(codes), 8)}}, codes);
}

// Each magnitude with both signs, between the codes on either side of it.
Tensor WithNeighbours(DType dtype, const std::vector<Real>& magnitudes) {
  std::vector<Code> codes;
  for (const Real magnitude : magnitudes) {
    for (const Real value : {magnitude, -magnitude}) {
      const Code code = reference::CastValue(value, dtype, /*saturate=*/IsInteger(dtype));
      codes.insert(codes.end(), {code - 1, code, code + 1});
    }
  }
  return Packed(dtype, codes);
}

std::vector<Real> ValuesAndTies(DType format) {
  std::vector<Real> values(260);
  if (IsInteger(format)) {
    std::iota(values.begin(), values.end(), 0);
  } else {
    values = reference::Magnitudes(format);
    // In HiFloat8 the largest value starts a binade, and the step after it is twice the one before.
    const Real step = values.back() - values[values.size() - 2];
    values.insert(values.end(), {values.back() + step, values.back() + 2 * step});
  }
  const size_t count = values.size();
  for (size_t i = 1; i < count; ++i) values.push_back((values[i - 1] + values[i]) / 2);
  return values;
}

}  // namespace

int64_t Draw::Between(int64_t low, int64_t high) {
  return std::uniform_int_distribution(low, high)(bits_);
}

Tensor Draw::Sample(const Tensor& pool, const Shape& shape) {
  const std::vector<Code> choices = reference::CodesOf(pool);
  std::vector<Code> codes(NumElements(shape));
  for (Code& code : codes) code = choices[bits_() % choices.size()];
  return reference::FromCodes({pool.spec.dtype, shape}, codes);
}

Tensor Draw::Normal(const TensorSpec& spec, float deviation) {
  // Rounding by the reference is slow, so a large tensor reuses values.
  constexpr int64_t kMostValues = 1 << 14;
  if (spec.num_elements() > kMostValues) {
    return Sample(Normal({spec.dtype, {kMostValues}}, deviation), spec.shape);
  }
  std::normal_distribution<float> normal;
  return Generate(spec, [&] { return normal(bits_) * deviation; });
}

Tensor Draw::Scales(const TensorSpec& spec) {
  std::uniform_real_distribution<float> exponent(-6, 1);
  return Generate(spec, [&] { return std::exp2(exponent(bits_)); });
}

Tensor Draw::Multiples(const TensorSpec& spec, int limit, float unit) {
  int next = -limit;
  const auto multiple = [&] { return static_cast<float>(next++) * unit; };
  return Sample(Generate({spec.dtype, {2 * limit + 1}}, multiple), spec.shape);
}

Tensor Draw::Bits(const TensorSpec& spec) {
  std::vector<Code> codes(spec.num_elements());
  for (Code& code : codes) code = spec.dtype == DType::kBool ? bits_() % 2 : bits_();
  return reference::FromCodes(spec, codes);
}

Tensor Draw::Permutation(DType dtype, int64_t n) {
  std::vector<int64_t> columns(n);
  std::iota(columns.begin(), columns.end(), 0);
  std::shuffle(columns.begin(), columns.end(), bits_);
  std::vector<float> values(n * n);
  for (int64_t row = 0; row < n; ++row) values[row * n + columns[row]] = Flip() ? 1 : -1;
  return reference::FromFloats({dtype, {n, n}}, values);
}

Tensor Draw::RowsAround(const Tensor& peaks, int64_t columns) {
  const DType dtype = peaks.spec.dtype;
  std::uniform_real_distribution<double> share(-1, 1);
  std::vector<Code> codes;
  for (const Code peak : reference::CodesOf(peaks)) {
    const Real value = reference::Decode(dtype, peak);
    const Real bound = std::isfinite(value) ? value : 1;
    const int64_t place = Between(0, columns - 1);
    for (int64_t i = 0; i < columns; ++i) {
      codes.push_back(i == place ? peak : reference::CastValue(bound * share(bits_), dtype));
    }
  }
  return reference::FromCodes({dtype, {peaks.spec.num_elements(), columns}}, codes);
}

Shape Packable(Shape shape, DType dtype) {
  if (!shape.empty()) shape.back() = RoundUp(shape.back(), InfoOf(dtype).packing);
  return shape;
}

Tensor Repeat(const TensorSpec& spec, const std::vector<float>& values) {
  size_t next = 0;
  return Generate(spec, [&] { return values[next++ % values.size()]; });
}

Tensor RepeatCodes(const TensorSpec& spec, const std::vector<Code>& codes) {
  std::vector<Code> all(spec.num_elements());
  for (size_t i = 0; i < all.size(); ++i) all[i] = codes[i % codes.size()];
  return reference::FromCodes(spec, all);
}

Tensor Resize(const Tensor& tensor, const Shape& shape) {
  return RepeatCodes({tensor.spec.dtype, shape}, reference::CodesOf(tensor));
}

Tensor EveryCode(DType dtype) {
  std::vector<Code> codes(dtype == DType::kBool ? 2 : 1 << BitsOf(dtype));
  std::iota(codes.begin(), codes.end(), 0);
  return Packed(dtype, codes);
}

Tensor Ties(DType format, DType dtype, float scale) {
  std::vector<Real> magnitudes = ValuesAndTies(format);
  for (Real& magnitude : magnitudes) magnitude *= scale;
  return WithNeighbours(dtype, magnitudes);
}

Tensor EdgeValues(DType dtype) {
  if (BitsOf(dtype) <= 16) return EveryCode(dtype);
  if (dtype == DType::kComplex64) {
    constexpr Code kImaginary[] = {0, 0x80000000, 1, 0x7FC00000, 0x3F800000};
    std::vector<Code> codes;
    for (const Code real : reference::CodesOf(EdgeValues(DType::kFloat32))) {
      for (const Code imaginary : kImaginary) codes.push_back(real | imaginary << 32);
    }
    return Packed(dtype, codes);
  }
  std::vector<Real> magnitudes = {300, 1e10, 1e300L, 1e-300L, INFINITY, NAN};
  for (int exponent = -152; exponent <= 129; ++exponent) {
    const Real power = std::ldexp(Real{1}, exponent);
    magnitudes.insert(magnitudes.end(), {power, power - 0.5, power - 1});
    // Ties to round down and up, and the last of the binade, for each width of significand.
    for (const int bits : {1, 2, 3, 4, 8, 11, 24, 53}) {
      const Real half_step = std::ldexp(power, -bits);
      magnitudes.insert(magnitudes.end(),
                        {power + half_step, power + 3 * half_step, 2 * power - half_step});
    }
  }
  std::erase_if(magnitudes, [&](Real magnitude) { return IsInteger(dtype) && magnitude < 0.25; });
  magnitudes.push_back(0);
  return WithNeighbours(dtype, magnitudes);
}

std::vector<float> Extremes(DType dtype) {
  const auto least = static_cast<float>(reference::Decode(dtype, 1));
  const auto largest = static_cast<float>(reference::Largest(dtype));
  std::vector<float> values;
  for (const float magnitude : {0.0F, least, 5 * least, 100 * least, 0x1p-126F, 0x1p-120F, 0x1p-14F,
                                1e-3F, 1.0F, 300.0F, largest / 300, largest, INFINITY, NAN}) {
    values.insert(values.end(), {magnitude, -magnitude});
  }
  return values;
}

}  // namespace quantd::test
