#include "tests/reference/numbers.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>
#include <optional>
#include <utility>

namespace quantd::reference {
namespace {

constexpr Real kInfinity = std::numeric_limits<Real>::infinity();
constexpr Real kNaN = std::numeric_limits<Real>::quiet_NaN();

Code LowBits(Code code, int bits) { return bits == 64 ? code : code % (Code{1} << bits); }
Code SignBit(DType dtype) { return Code{1} << (BitsOf(dtype) - 1); }

// A signed float format of at most 16 bits.
struct Table {
  // The magnitude of each code without its sign bit, as if none were set aside for infinity or NaN.
  std::vector<Real> magnitudes;
  // The code one step past the largest finite value. Without one, the format always saturates.
  std::optional<Code> overflow;
  bool has_infinity = false;  // `overflow` is infinity rather than NaN.
  Code nan = 0;
  bool has_negative_zero = true;
  bool ties_away = false;

  // What rounding can give, in order: each finite magnitude with its code, and then `overflow`.
  std::vector<std::pair<double, Code>> ladder;
  Code largest = 0;
};

std::vector<Real> IeeeMagnitudes(int exponent_bits, int fraction_bits, int bias) {
  std::vector<Real> magnitudes;
  for (int exponent = 0; exponent < 1 << exponent_bits; ++exponent) {
    for (int fraction = 0; fraction < 1 << fraction_bits; ++fraction) {
      const Real part = std::ldexp(Real{1} * fraction, -fraction_bits);
      magnitudes.push_back(exponent == 0 ? std::ldexp(part, 1 - bias)
                                         : std::ldexp(1 + part, exponent - bias));
    }
  }
  return magnitudes;
}

// In code order, a prefix says how wide the exponent is. The exponent follows as a sign and a
// magnitude with a hidden leading 1, and the fraction takes the bits that are left.
std::vector<Real> HiFloat8Magnitudes() {
  std::vector<Real> magnitudes = {0};
  const auto add_binade = [&](int exponent, int steps) {
    for (int step = 0; step < steps; ++step) {
      magnitudes.push_back(std::ldexp(1 + Real{1} * step / steps, exponent));
    }
  };
  const auto add_exponents = [&](int first, int last, int steps) {
    for (const int sign : {1, -1}) {
      for (int exponent = first; exponent <= last; ++exponent) add_binade(sign * exponent, steps);
    }
  };
  for (int exponent = -22; exponent <= -16; ++exponent) add_binade(exponent, 1);  // 0000 eee
  add_binade(0, 8);                                                               // 0001 mmm
  add_exponents(1, 1, 8);                                                         // 001 s mmm
  add_exponents(2, 3, 8);                                                         // 01 s e mmm
  add_exponents(4, 7, 4);                                                         // 10 s ee mm
  add_exponents(8, 15, 2);                                                        // 11 s eee m
  return magnitudes;
}

Table WithLadder(Table table) {
  for (Code code = 0; code < table.magnitudes.size(); ++code) {
    if (!table.overflow || table.magnitudes[code] <= table.magnitudes[*table.overflow]) {
      table.ladder.emplace_back(table.magnitudes[code], code);
    }
  }
  std::sort(table.ladder.begin(), table.ladder.end());
  table.largest = table.ladder[table.ladder.size() - (table.overflow ? 2 : 1)].second;
  return table;
}

const Table& TableOf(DType dtype) {
  static const std::map<DType, Table> tables = {
      {DType::kFloat4E2M1, WithLadder({.magnitudes = {0, 0.5, 1, 1.5, 2, 3, 4, 6}})},
      {DType::kFloat4E1M2, WithLadder({.magnitudes = {0, 0.25, 0.5, 0.75, 1, 1.25, 1.5, 1.75}})},
      {DType::kFloat8E4M3,
       WithLadder({.magnitudes = IeeeMagnitudes(4, 3, 7), .overflow = 0x7F, .nan = 0x7F})},
      {DType::kFloat8E5M2, WithLadder({.magnitudes = IeeeMagnitudes(5, 2, 15),
                                       .overflow = 0x7C,
                                       .has_infinity = true,
                                       .nan = 0x7E})},
      {DType::kHiFloat8, WithLadder({.magnitudes = HiFloat8Magnitudes(),
                                     .overflow = 0x6F,
                                     .has_infinity = true,
                                     .nan = 0x80,
                                     .has_negative_zero = false,
                                     .ties_away = true})},
      {DType::kFloat16, WithLadder({.magnitudes = IeeeMagnitudes(5, 10, 15),
                                    .overflow = 0x7C00,
                                    .has_infinity = true,
                                    .nan = 0x7E00})},
      {DType::kBFloat16, WithLadder({.magnitudes = IeeeMagnitudes(8, 7, 127),
                                     .overflow = 0x7F80,
                                     .has_infinity = true,
                                     .nan = 0x7FC0})},
  };
  return tables.at(dtype);
}

Real DecodeFromTable(DType dtype, Code code) {
  const Table& table = TableOf(dtype);
  if (code == SignBit(dtype) && !table.has_negative_zero) return kNaN;
  const Code unsigned_code = code % SignBit(dtype);
  Real magnitude = table.magnitudes[unsigned_code];
  if (magnitude > table.magnitudes[table.largest]) {
    magnitude = table.has_infinity && unsigned_code == table.overflow ? kInfinity : kNaN;
  }
  return code == unsigned_code ? magnitude : -magnitude;
}

Code NearestOnLadder(const Table& table, Real magnitude) {
  const auto above =
      std::partition_point(table.ladder.begin(), table.ladder.end(),
                           [&](const auto& rung) { return rung.first <= magnitude; });
  const auto& [low, low_code] = *(above - 1);
  if (above == table.ladder.end()) return low_code;
  const auto& [high, high_code] = *above;
  const Real middle = (low + high) / 2;
  if (magnitude != middle) return magnitude < middle ? low_code : high_code;
  return table.ties_away || high_code % 2 == 0 ? high_code : low_code;
}

Code RoundToFloat(DType dtype, Real value) {
  if (dtype == DType::kFloat64) return std::bit_cast<uint64_t>(static_cast<double>(value));
  if (dtype == DType::kFloat32) return std::bit_cast<uint32_t>(static_cast<float>(value));
  const Table& table = TableOf(dtype);
  if (std::isnan(value)) return table.nan;
  const Code code = NearestOnLadder(table, std::abs(value));
  const bool negative = std::signbit(value) && (code != 0 || table.has_negative_zero);
  return negative ? code + SignBit(dtype) : code;
}

Real Lowest(DType dtype) {
  if (InfoOf(dtype).kind == NumberKind::kUnsigned) return 0;
  return IsInteger(dtype) ? -Largest(dtype) - 1 : -Largest(dtype);
}

// NaN stays NaN.
Real Clamp(DType dtype, Real value) { return std::clamp(value, Lowest(dtype), Largest(dtype)); }

// The low bits of a whole number in two's complement.
Code Wrap(DType dtype, Real whole) {
  return LowBits(whole < 0 ? -static_cast<Code>(-whole) : static_cast<Code>(whole), BitsOf(dtype));
}

Real RoundToWhole(Real value, RoundMode mode) {
  if (mode == RoundMode::kFloor) return std::floor(value);
  if (mode == RoundMode::kCeil) return std::ceil(value);
  return mode == RoundMode::kTrunc ? std::trunc(value) : std::rint(value);
}

}  // namespace

Real Decode(DType dtype, Code code) {
  if (dtype == DType::kBool) return code != 0 ? 1 : 0;
  if (IsInteger(dtype)) {
    const auto value = static_cast<Real>(code);
    return value > Largest(dtype) ? value - 2 * static_cast<Real>(SignBit(dtype)) : value;
  }
  if (dtype == DType::kFloat64) return std::bit_cast<double>(code);
  if (dtype == DType::kFloat32 || dtype == DType::kComplex64) {
    return std::bit_cast<float>(static_cast<uint32_t>(code));
  }
  if (dtype == DType::kFloat8E8M0) {
    return code == 0xFF ? kNaN : std::ldexp(Real{1}, static_cast<int>(code) - 127);
  }
  return DecodeFromTable(dtype, code);
}

Real Largest(DType dtype) {
  if (InfoOf(dtype).kind == NumberKind::kSigned) return SignBit(dtype) - 1;
  if (InfoOf(dtype).kind == NumberKind::kUnsigned) return LowBits(~Code{0}, BitsOf(dtype));
  if (dtype == DType::kFloat64) return std::numeric_limits<double>::max();
  if (dtype == DType::kFloat32) return std::numeric_limits<float>::max();
  if (dtype == DType::kFloat8E8M0) return 0x1p127;
  const Table& table = TableOf(dtype);
  return table.magnitudes[table.largest];
}

std::vector<Real> Magnitudes(DType dtype) {
  std::vector<Real> magnitudes;
  for (const auto& [magnitude, code] : TableOf(dtype).ladder) {
    if (magnitude <= Largest(dtype)) magnitudes.push_back(magnitude);
  }
  return magnitudes;
}

Code Encode(DType dtype, Real value, RoundMode mode) {
  if (std::isnan(value)) return 0;
  if (IsInteger(dtype)) return Wrap(dtype, RoundToWhole(Clamp(dtype, value), mode));
  value = Clamp(dtype, value);
  if (mode == RoundMode::kNearest) return RoundToFloat(dtype, value);
  const std::vector<Real> magnitudes = Magnitudes(dtype);
  const Real inner = *(std::ranges::upper_bound(magnitudes, std::abs(value)) - 1);
  const Real outer = *std::ranges::lower_bound(magnitudes, std::abs(value));
  const bool outwards =
      mode == RoundMode::kFloor ? value < 0 : 2 * std::abs(value) >= inner + outer;
  return RoundToFloat(dtype, std::copysign(outwards ? outer : inner, value));
}

Code CastValue(Real value, DType to, bool saturate) {
  if (to == DType::kBool) return value != 0 ? 1 : 0;
  if (IsInteger(to)) {
    const DType range = saturate || BitsOf(to) >= 32 ? to : DType::kInt32;
    return LowBits(Encode(range, value, RoundMode::kTrunc), BitsOf(to));
  }
  if (BitsOf(to) == 4) return Encode(to, value);
  const DType real = to == DType::kComplex64 ? DType::kFloat32 : to;
  return RoundToFloat(real, saturate ? Clamp(real, value) : value);
}

Code CastCode(DType from, Code code, DType to, bool saturate) {
  if (from == to) return code;
  const Real value = Decode(from, code);
  if (from == DType::kComplex64 && to == DType::kBool) {
    return value != 0 || Decode(DType::kFloat32, code >> 32) != 0 ? 1 : 0;
  }
  if (IsInteger(from) && IsInteger(to) && !saturate) return Wrap(to, value);
  return CastValue(value, to, saturate);
}

Real RoundTo(DType dtype, Real value) { return Decode(dtype, CastValue(value, dtype)); }

}  // namespace quantd::reference
