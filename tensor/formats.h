// Each number format's facts, as a type that kernels are instantiated over.
#pragma once

#include <cstdint>
#include <cstdlib>

#include "tensor/dtype.h"

namespace quantd {

template <DType kType>
struct FormatOf {
  static constexpr DType kDType = kType;
  static constexpr uint32_t kBits = BitsOf(kType);
};

template <DType kType>
struct Integer : FormatOf<kType> {
  static constexpr bool kSigned = InfoOf(kType).kind == NumberKind::kSigned;
  static constexpr uint64_t kLargest = ~uint64_t{0} >> (64 - BitsOf(kType) + (kSigned ? 1 : 0));
  static constexpr float kMax = static_cast<float>(kLargest);  // Rounded up from 32 bits on.
  static constexpr float kMin = kSigned ? -static_cast<float>(kLargest + 1) : 0;
};

using Int4 = Integer<DType::kInt4>;
using Int8 = Integer<DType::kInt8>;
using Uint8 = Integer<DType::kUint8>;
using Int16 = Integer<DType::kInt16>;
using Uint16 = Integer<DType::kUint16>;
using Int32 = Integer<DType::kInt32>;
using Uint32 = Integer<DType::kUint32>;
using Int64 = Integer<DType::kInt64>;
using Uint64 = Integer<DType::kUint64>;

// Sign, exponent and fraction, with subnormals, in fewer bits than float32 and a narrower range.
// `kNaN` is 0 where there is no NaN. The code after kMax's is infinity, or else NaN.
template <DType kType, uint32_t kFraction, uint32_t kExponentBias, uint32_t kLargest, uint32_t kNaN>
struct MiniFloat : FormatOf<kType> {
  static constexpr uint32_t kFractionBits = kFraction;
  static constexpr uint32_t kBias = kExponentBias;
  static constexpr uint32_t kMaxCode = kLargest;
  static constexpr uint32_t kNaNCode = kNaN;
  static constexpr bool kHasInfinity = kNaN > kLargest + 1;

  // Added to a normal code that has been shifted up to float32's fraction, gives its float32 bits.
  static constexpr uint32_t kRebias = (127 - kBias) << 23;
  static constexpr uint32_t kMaxBits = (kMaxCode << (23 - kFraction)) + kRebias;
  static constexpr float kMax = static_cast<float>((1 << kFraction) + kLargest % (1 << kFraction)) *
                                static_cast<float>(uint64_t{1} << (kLargest >> kFraction)) /
                                static_cast<float>(1 << (kBias + kFraction));
  static constexpr float kSmallest = 2.0F / static_cast<float>(1 << (kBias + kFraction));
};

using Float4E2M1 = MiniFloat<DType::kFloat4E2M1, 1, 1, 0x7, 0>;
using Float4E1M2 = MiniFloat<DType::kFloat4E1M2, 2, 1, 0x7, 0>;
using Float8E4M3 = MiniFloat<DType::kFloat8E4M3, 3, 7, 0x7E, 0x7F>;
using Float8E5M2 = MiniFloat<DType::kFloat8E5M2, 2, 15, 0x7B, 0x7E>;
using Float16 = MiniFloat<DType::kFloat16, 10, 15, 0x7BFF, 0x7E00>;

// Huawei's tapered float: the further the exponent is from 0, the fewer fraction bits. It has no
// negative zero, and rounds ties away from zero.
struct HiFloat8 : FormatOf<DType::kHiFloat8> {
  static constexpr float kMax = 32768;
  static constexpr float kOverflow = 49152;  // One step further, where infinity has its code.
  static constexpr uint32_t kNaNCode = 0x80;
};

// A power of two, 2^(code - 127), for the scale of an MX block.
struct Float8E8M0 : FormatOf<DType::kFloat8E8M0> {
  static constexpr uint32_t kNaNCode = 0xFF;
};

struct BFloat16 : FormatOf<DType::kBFloat16> {
  static constexpr float kMax = 0x1.FEp127F;
  static constexpr float kSmallest = 0x1p-133F;
  static constexpr uint32_t kNaNCode = 0x7FC0;
};

struct Float32 : FormatOf<DType::kFloat32> {
  static constexpr float kMax = 0x1.FFFFFEp127F;
  static constexpr float kSmallest = 0x1p-149F;
  static constexpr uint32_t kNaNCode = 0x7FC00000;
};

struct Bool : FormatOf<DType::kBool> {};
struct Float64 : FormatOf<DType::kFloat64> {};
struct Complex64 : FormatOf<DType::kComplex64> {};

template <class Format>
concept IntegerFormat = requires { Format::kSigned; };
template <class Format>
concept MiniFloatFormat = requires { Format::kFractionBits; };

template <class... Formats>
struct FormatList {};

template <class... First, class... Second>
constexpr FormatList<First..., Second...> operator+(FormatList<First...>, FormatList<Second...>) {
  return {};
}

using FloatInputFormats = FormatList<Float32, Float16, BFloat16>;
// What the quantizing operators write, and dequantize reads.
using QuantizedFormats =
    FormatList<Int4, Int8, Uint8, Int32, Float4E2M1, Float4E1M2, Float8E4M3, Float8E5M2, HiFloat8>;
// What the codec can Decode, and what it can Cast to.
using DecodableFormats = decltype(FloatInputFormats{} + QuantizedFormats{} +
                                  FormatList<Bool, Int16, Uint16, Float8E8M0>{});
using CastTargetFormats =
    decltype(FloatInputFormats{} + QuantizedFormats{} +
             FormatList<Bool, Int16, Uint16, Uint32, Int64, Uint64, Float64, Complex64>{});

// The dtype whose format stores `dtype`'s elements.
constexpr DType FormatDType(DType dtype) { return dtype == DType::kInt4x8 ? DType::kInt4 : dtype; }

template <class... Formats>
constexpr bool Includes(FormatList<Formats...>, DType dtype) {
  return ((Formats::kDType == FormatDType(dtype)) || ...);
}

// Returns `visit(Format{})` for the format of `dtype`, which must be in the list.
template <class First, class... Rest, class Visitor>
auto WithFormat(FormatList<First, Rest...>, DType dtype, const Visitor& visit) {
  if (FormatDType(dtype) == First::kDType) return visit(First{});
  if constexpr (sizeof...(Rest) > 0) {
    return WithFormat(FormatList<Rest...>{}, dtype, visit);
  } else {
    std::abort();  // Validation let through a dtype that the kernel was not built for.
  }
}

// The largest finite value of a quantized dtype.
inline float LargestValue(DType dtype) {
  return WithFormat(QuantizedFormats{}, dtype, []<class Format>(Format) { return Format::kMax; });
}

// How a quotient becomes a code. kNearest is the format's own rule. The integers also take the next
// three, and the 4-bit floats kFloor and kTiesAway.
enum class Rounding : uint8_t { kNearest, kFloor, kCeil, kTruncate, kTiesAway };

}  // namespace quantd
