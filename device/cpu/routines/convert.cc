// dtype_cast. A source that float32 holds exactly goes through the SIMD loops; integers among
// themselves, and the sources that float32 would round, go through 64-bit values.
#include <algorithm>
#include <bit>
#include <cmath>
#include <concepts>
#include <cstring>
#include <type_traits>
#include <utility>

#include "device/cpu/pipeline.h"
#include "device/cpu/routine.h"
#include "tensor/scalar_codec.h"

namespace quantd::cpu {
namespace {

using IntegerFormats = FormatList<Int4, Int8, Uint8, Int16, Uint16, Int32, Uint32, Int64, Uint64>;

template <class T>
T ElementAt(const uint8_t* x, int64_t i) {
  T value;
  std::memcpy(&value, x + i * sizeof(T), sizeof(T));
  return value;
}

// Stores `code(i)` for each of `count` elements.
template <uint32_t kBits, class Fn>
void StoreEach(int64_t count, uint8_t* y, const Fn& code) {
  if constexpr (kBits == 4) {
    for (int64_t i = 0; i < count; i += 2) y[i / 2] = (code(i) & 0xF) | (code(i + 1) & 0xF) << 4;
  } else {
    for (int64_t i = 0; i < count; ++i) {
      const auto value = code(i);
      std::memcpy(y + i * (kBits / 8), &value, kBits / 8);
    }
  }
}

// `Wide` is int64_t, uint64_t or double, whichever holds the source exactly.
template <class Wide>
void Widen(DType dtype, const uint8_t* x, int64_t count, Wide* values) {
  if (BitsOf(dtype) == 64) {
    std::memcpy(values, x, count * sizeof(Wide));
    return;
  }
  WithFormat(FormatList<Int4, Int8, Uint8, Int16, Uint16, Int32, Uint32>{}, dtype,
             [&]<class In>(In) {
               constexpr int64_t kSign = In::kSigned ? In::kLargest + 1 : 0;
               for (int64_t i = 0; i < count; ++i) {
                 values[i] = static_cast<Wide>((scalar::CodeAt<In::kBits>(x, i) ^ kSign) - kSign);
               }
             });
}

template <class Out, class Wide>
uint64_t Clamp(Wide value) {
  constexpr int64_t kLowest = Out::kSigned ? -static_cast<int64_t>(Out::kLargest) - 1 : 0;
  if constexpr (std::is_floating_point_v<Wide>) {
    if (std::isnan(value)) return 0;
    if (value >= static_cast<double>(Out::kLargest)) return Out::kLargest;
    if (value <= static_cast<double>(kLowest)) return kLowest;
    return value < 0 ? static_cast<int64_t>(value) : static_cast<uint64_t>(value);
  } else {
    if (std::cmp_greater(value, Out::kLargest)) return Out::kLargest;
    return std::cmp_less(value, kLowest) ? kLowest : value;
  }
}

template <class Out, class Wide>
uint64_t ToInteger(Wide value, bool saturate) {
  if (saturate) return Clamp<Out>(value);
  if constexpr (std::is_integral_v<Wide>) {
    return value;
  } else {
    return Out::kBits >= 32 ? Clamp<Out>(value) : Clamp<Int32>(value);
  }
}

// Rounds toward zero, and sets the last bit if anything was lost. Rounding that to a format with at
// least two bits fewer gives the same as rounding `value` itself.
float RoundToOdd(double value) {
  const auto nearest = static_cast<float>(value);
  if (nearest == value || std::isnan(value)) return nearest;
  const uint32_t toward_zero =
      std::bit_cast<uint32_t>(nearest) - (std::abs(nearest) > std::abs(value));
  return std::bit_cast<float>(toward_zero | 1);
}

template <std::integral Wide>
float RoundToOdd(Wide value) {
  // Folding the bits that a double would lose into a higher one keeps it exact, and still inexact
  // as a float.
  constexpr Wide kLow = 0x7FF;
  const bool fits =
      std::cmp_less(value, int64_t{1} << 53) && std::cmp_greater(value, -(int64_t{1} << 53));
  const bool keep = fits || (value & kLow) == 0;
  return RoundToOdd(static_cast<double>(keep ? value : (value & ~kLow) | (kLow + 1)));
}

template <class Wide>
void ConvertWide(const Convert& c, const Pipeline& from_float, const uint8_t* x, int64_t count,
                 uint8_t* y) {
  Wide values[kTileElements];
  Widen(c.x, x, count, values);
  if (IsInteger(c.y)) {
    WithFormat(IntegerFormats{}, c.y, [&]<class Out>(Out) {
      StoreEach<Out::kBits>(count, y,
                            [&](int64_t i) { return ToInteger<Out>(values[i], c.saturate); });
    });
  } else if (c.y == DType::kFloat64) {
    StoreEach<64>(count, y, [&](int64_t i) { return static_cast<double>(values[i]); });
  } else {
    const bool is_last_rounding = c.y == DType::kFloat32 || c.y == DType::kComplex64;
    float floats[kTileElements];
    for (int64_t i = 0; i < count; ++i) {
      floats[i] = is_last_rounding ? static_cast<float>(values[i]) : RoundToOdd(values[i]);
    }
    from_float.Run(floats, count, y);
  }
}

void ConvertComplex(const Convert& c, const Pipeline& from_float, const uint8_t* x, int64_t count,
                    uint8_t* y) {
  float reals[kTileElements];
  for (int64_t i = 0; i < count; ++i) {
    const bool imaginary_decides = c.y == DType::kBool && ElementAt<float>(x, 2 * i) == 0;
    reals[i] = ElementAt<float>(x, 2 * i + (imaginary_decides ? 1 : 0));
  }
  from_float.Run(reals, count, y);
}

Routine MakeRoutine(const Convert& convert) {
  const Convert& c = convert;
  if (FormatDType(c.x) == FormatDType(c.y)) {
    return [&c](const Work& work) {
      std::memcpy(work.outputs[0], work.inputs[0],
                  BytesOf(c.x, ElementRange(work, c.elements).count));
    };
  }

  const bool exact_in_float32 = Includes(DecodableFormats{}, c.x) && c.x != DType::kInt32;
  // Only here do the two rules differ: a negative float is clamped, but a negative integer wraps.
  const bool wraps =
      IsInteger(c.x) && !c.saturate && (c.y == DType::kUint32 || c.y == DType::kUint64);
  if ((exact_in_float32 && !wraps) || CastTile(c.x, c.y, c.saturate) != nullptr) {
    return [&c, pipeline = Pipeline::Casting(c.x, c.y, c.saturate)](const Work& work) {
      pipeline.Run(work.inputs[0], ElementRange(work, c.elements).count, work.outputs[0], {},
                   work.access);
    };
  }

  const auto convert_tile = c.x == DType::kComplex64 ? ConvertComplex
                            : c.x == DType::kFloat64 ? ConvertWide<double>
                            : c.x == DType::kUint64  ? ConvertWide<uint64_t>
                                                     : ConvertWide<int64_t>;
  const Pipeline from_float = Pipeline::Casting(DType::kFloat32, c.y, c.saturate);
  return [&c, convert_tile, from_float](const Work& work) {
    const int64_t count = ElementRange(work, c.elements).count;
    for (int64_t i = 0; i < count; i += kTileElements) {
      convert_tile(c, from_float, work.inputs[0] + BytesOf(c.x, i),
                   std::min(kTileElements, count - i), work.outputs[0] + BytesOf(c.y, i));
    }
  };
}

}  // namespace

namespace routines {

void convert(RoutineTable& table) { table.Add<Convert>(MakeRoutine); }

}  // namespace routines
}  // namespace quantd::cpu
