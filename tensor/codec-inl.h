// Every format's encoder and decoder, written once and without branches.
//
// There is no include guard: scalar, SIMD and CUDA code each include this file in a namespace of
// their own, after tensor/formats.h and after defining QUANTD_LANE_FN and these lane operations:
//
//   Floats, Words      lanes of float and of uint32_t, with the arithmetic and bitwise operators
//   Splat              a constant in every lane
//   AsWords, AsFloats  the same bits as the other type
//   FromInt32, ToInt32 conversions; ToInt32 truncates, and is given only values in range
//   ShiftLeft<n>, ShiftRight<n>
//   Min, Max           never given NaN, on which processors differ; unsigned on Words
//   Less, IsNumber     conditions for Select; Less is signed on Words
//
//   Decode(format, code)        the exact value (an int32 is rounded to float32)
//   Encode(format, x)           to nearest, saturating, NaN as code 0: the quantizers' rule
//   EncodeUnmasked(format, x)   the same with any bits above the code, for callers that drop those
//   Cast<kSaturate>(format, x)  dtype_cast's rule
//
// A code sits in the low bits of its lane, with zeros above. Each format has one code for all NaNs,
// so that every device writes the same bytes.

inline constexpr uint32_t kSignBit = 0x80000000;
inline constexpr uint32_t kInfinityBits = 0x7F800000;
inline constexpr uint32_t kFractionMask = 0x007FFFFF;

// A 64-bit code.
struct WordPair {
  Words low;
  Words high;
};

// The bits of |x|. They order as the magnitudes do, with NaN above infinity.
QUANTD_LANE_FN Words MagnitudeBits(Floats x) { return AsWords(x) & Splat(~kSignBit); }

QUANTD_LANE_FN Floats WithSign(Floats magnitude, Words sign_source) {
  return AsFloats(AsWords(magnitude) | (sign_source & Splat(kSignBit)));
}

QUANTD_LANE_FN Floats ZeroIfNaN(Floats x) { return Select(IsNumber(x), x, Splat(0.0F)); }

template <class Format>
QUANTD_LANE_FN Words LowBits(Words value) {
  return value & Splat(~0U >> (32 - Format::kBits));
}

// The sign of `x`, moved to the top bit of a code.
template <class Format>
QUANTD_LANE_FN Words SignCode(Floats x) {
  return ShiftRight<32 - Format::kBits>(AsWords(x)) & Splat(1U << (Format::kBits - 1));
}

// ---- Integers

template <Rounding kRounding>
QUANTD_LANE_FN Floats RoundToIntegral(Floats x) {
  // Floats from 2^23 up are integers, so adding 2^23 to a smaller one rounds its fraction away.
  const Floats threshold = Splat(0x1p23F);
  const Floats one = Splat(1.0F);
  const Floats magnitude = AsFloats(MagnitudeBits(x));
  const Floats nearest =
      Select(Less(magnitude, threshold), magnitude + threshold - threshold, magnitude);
  if constexpr (kRounding == Rounding::kTruncate) {
    return WithSign(Select(Less(magnitude, nearest), nearest - one, nearest), AsWords(x));
  }
  const Floats rounded = WithSign(nearest, AsWords(x));
  if constexpr (kRounding == Rounding::kFloor)
    return Select(Less(x, rounded), rounded - one, rounded);
  if constexpr (kRounding == Rounding::kCeil)
    return Select(Less(rounded, x), rounded + one, rounded);
  return rounded;
}

// Truncates x in [0, 2^32).
QUANTD_LANE_FN Words ToUint32(Floats x) {
  const auto fits_int32 = Less(x, Splat(0x1p31F));
  const Words rest = ToInt32(Select(fits_int32, x, x - Splat(0x1p31F)));
  return Select(fits_int32, rest, rest | Splat(kSignBit));
}

// Truncates and clamps to a format of up to 32 bits, without masking a negative result.
template <IntegerFormat Format>
QUANTD_LANE_FN Words TruncateAndClamp(Floats x) {
  const Floats raised = Max(ZeroIfNaN(x), Splat(Format::kMin));
  const auto in_range = Less(raised, Splat(Format::kMax));
  const Floats safe = Select(in_range, raised, Splat(0.0F));
  const Words largest = Splat(static_cast<uint32_t>(Format::kLargest));
  if constexpr (Format::kDType == DType::kUint32) return Select(in_range, ToUint32(safe), largest);
  return Select(in_range, ToInt32(safe), largest);
}

template <IntegerFormat Format>
QUANTD_LANE_FN Floats Decode(Format, Words code) {
  if constexpr (!Format::kSigned) return FromInt32(code);
  const Words sign = Splat(1U << (Format::kBits - 1));
  return FromInt32((code ^ sign) - sign);
}

template <IntegerFormat Format>
QUANTD_LANE_FN Words EncodeUnmasked(Format, Floats x) {
  if constexpr (Format::kBits == 32) {
    return TruncateAndClamp<Format>(RoundToIntegral<Rounding::kNearest>(x));
  }
  const Floats clamped = Min(Max(ZeroIfNaN(x), Splat(Format::kMin)), Splat(Format::kMax));
  // The sum's last bit is worth 1, so its low bits are the rounded value in two's complement.
  return AsWords(clamped + Splat(0x1.8p23F));
}

template <bool kSaturate, IntegerFormat Format>
  requires(Format::kBits <= 32)
QUANTD_LANE_FN Words Cast(Format, Floats x) {
  if constexpr (kSaturate || Format::kBits == 32)
    return LowBits<Format>(TruncateAndClamp<Format>(x));
  return LowBits<Format>(TruncateAndClamp<Int32>(x));
}

template <bool kSaturate, IntegerFormat Format>
  requires(Format::kBits == 64)
QUANTD_LANE_FN WordPair Cast(Format, Floats x) {
  const Words zero = Splat(0U);
  const Floats raised = Max(ZeroIfNaN(x), Splat(Format::kMin));
  const auto in_range = Less(raised, Splat(Format::kMax));
  const Floats magnitude = Select(in_range, AsFloats(MagnitudeBits(raised)), Splat(0.0F));
  // Splitting a float at 2^32 is exact.
  const Floats upper = RoundToIntegral<Rounding::kTruncate>(magnitude * Splat(0x1p-32F));
  const Words high = ToUint32(upper);
  const Words low = ToUint32(magnitude - upper * Splat(0x1p32F));
  const auto negative = Less(raised, Splat(0.0F));
  const Words borrow = Min(low, Splat(1U));
  return {Select(in_range, Select(negative, zero - low, low), Splat(~0U)),
          Select(in_range, Select(negative, zero - high - borrow, high),
                 Splat(static_cast<uint32_t>(Format::kLargest >> 32)))};
}

QUANTD_LANE_FN Floats Decode(Bool, Words code) { return FromInt32(Min(code, Splat(1U))); }

template <bool kSaturate>
QUANTD_LANE_FN Words Cast(Bool, Floats x) {
  return Min(MagnitudeBits(x), Splat(1U));
}

// ---- float16 and the 8- and 4-bit floats of the same pattern

template <MiniFloatFormat Format>
QUANTD_LANE_FN Floats Decode(Format, Words code) {
  const Words magnitude = code & Splat((1U << (Format::kBits - 1)) - 1);
  const Words normal = ShiftLeft<23 - Format::kFractionBits>(magnitude) + Splat(Format::kRebias);
  const Words subnormal = AsWords(FromInt32(magnitude) * Splat(Format::kSmallest));
  Words bits = Select(Less(magnitude, Splat(1U << Format::kFractionBits)), subnormal, normal);
  if constexpr (Format::kHasInfinity) {
    bits = Select(Less(Splat(Format::kMaxCode), magnitude), normal | Splat(kInfinityBits), bits);
  } else if constexpr (Format::kNaNCode != 0) {
    bits = Select(Less(Splat(Format::kMaxCode), magnitude), Splat(Float32::kNaNCode), bits);
  }
  return WithSign(AsFloats(bits), ShiftLeft<32 - Format::kBits>(code));
}

// Rounds |x| to nearest, ties to even, and leaves other bits in the upper half. NaN gives any code.
template <bool kSaturate, MiniFloatFormat Format>
QUANTD_LANE_FN Words NearestUnsigned(Format, Floats x) {
  constexpr uint32_t kDropped = 23 - Format::kFractionBits;
  // Clamping one step above the largest value makes overflow land on the code after it.
  constexpr uint32_t kLimit = Format::kMaxBits + (kSaturate ? 0 : 1U << kDropped);
  const Words magnitude = Min(MagnitudeBits(x), Splat(kLimit));
  // Subnormals share the step size of the lowest normal exponent.
  constexpr uint32_t kLowest = Format::kRebias + (1U << 23);
  const Words exponent = Max(magnitude & Splat(kInfinityBits), Splat(kLowest));
  // The anchor's last bit is worth one step, so a float addition does the rounding. Its low bits
  // start at the exponent's first code, so the sum's low bits are the code.
  const Words anchor =
      exponent + ShiftRight<kDropped>(exponent) + Splat((kDropped << 23) - (kLowest >> kDropped));
  return AsWords(AsFloats(magnitude) + AsFloats(anchor));
}

template <bool kSaturate, MiniFloatFormat Format>
QUANTD_LANE_FN Words NearestUnmasked(Format format, Floats x) {
  return SignCode<Format>(x) | NearestUnsigned<kSaturate>(format, x);
}

// ---- HiFloat8
//
// With E the exponent and s its sign, the seven bits below the sign bit are
//
//   0000 mmm   2^(mmm - 23)     001 s mmm   |E| = 1         10 s ee mm   |E| = 4 + ee
//   0001 mmm   E = 0            01 s e mmm  |E| = 2 + e     11 s eee m   |E| = 8 + eee
//
// so that a normal code is base + (|E| << fraction bits) + fraction, plus s in bit 3 or 4.

// Picks a constant by the taper that |E| falls in.
QUANTD_LANE_FN Words ByTaper(Words distance, uint32_t to_3, uint32_t to_7, uint32_t beyond) {
  return Select(Less(distance, Splat(4U)), Splat(to_3),
                Select(Less(distance, Splat(8U)), Splat(to_7), Splat(beyond)));
}

// |E| of a float32's magnitude bits.
QUANTD_LANE_FN Words ExponentDistance(Words magnitude) {
  const Words biased = ShiftRight<23>(magnitude);
  return Max(biased, Splat(127U)) - Min(biased, Splat(127U));
}

inline constexpr uint32_t kLowestNormalHiFloat8 = (127U - 15) << 23;

// How many of a float32's fraction bits have no place in the code, at this magnitude.
QUANTD_LANE_FN Words HiFloat8DroppedBits(Words magnitude) {
  return Select(Less(magnitude, Splat(kLowestNormalHiFloat8)), Splat(23U),
                ByTaper(ExponentDistance(magnitude), 20, 21, 22));
}

QUANTD_LANE_FN Floats Decode(HiFloat8, Words code) {
  const Words low = code & Splat(0x7FU);
  const auto near_one = Less(low, Splat(0x20U));
  const Words fraction_bits = Splat(4U) - Max(ShiftRight<5>(low), Splat(1U));
  // The low four bits, under their hidden 1, hold |E| and then the fraction.
  const Words field = Select(near_one, (low & Splat(7U)) | (ShiftRight<1>(low) & Splat(8U)),
                             (low & Splat(15U)) | Splat(16U));
  const Words placed = field << (Splat(23U) - fraction_bits);
  const Words distance = placed & Splat(kInfinityBits);
  const Words below_one = low & Select(near_one, Splat(8U), Splat(16U));
  const Words one = Splat(127U << 23) | (placed & Splat(kFractionMask));
  Words bits = Select(Less(Splat(0U), below_one), one - distance, one + distance);
  bits = Select(Less(low, Splat(8U)), ShiftLeft<23>(low + Splat(127U - 23)), bits);
  bits = Select(Less(Splat(HiFloat8::kMax), AsFloats(bits)), Splat(kInfinityBits), bits);
  const Floats zero_or_nan = AsFloats(Select(Less(low, code), Splat(Float32::kNaNCode), Splat(0U)));
  return Select(Less(low, Splat(1U)), zero_or_nan, WithSign(AsFloats(bits), ShiftLeft<24>(code)));
}

// Rounds to nearest, ties away from zero. NaN gives an arbitrary code.
template <bool kSaturate>
QUANTD_LANE_FN Words NearestUnmasked(HiFloat8, Floats x) {
  const Words limit = AsWords(Splat(kSaturate ? HiFloat8::kMax : HiFloat8::kOverflow));
  const Words magnitude = Min(MagnitudeBits(x), limit);
  // Adding half a step makes truncation round, also when it carries into another taper.
  const Words rounded = magnitude + ShiftRight<1>(Splat(1U) << HiFloat8DroppedBits(magnitude));
  const Words distance = ExponentDistance(rounded);
  const auto near_one = Less(distance, Splat(2U));
  const Words base = Select(near_one, Splat(0x08U), ByTaper(distance, 0x10, 0x30, 0x50));
  const Words below_one =
      Select(Less(rounded, Splat(127U << 23)), Select(near_one, Splat(8U), Splat(16U)), Splat(0U));
  const Words field =
      (ShiftLeft<23>(distance) | (rounded & Splat(kFractionMask))) >> ByTaper(distance, 20, 21, 22);
  const Words subnormal = Max(ShiftRight<23>(rounded), Splat(127U - 22)) - Splat(127U - 23);
  const Words code =
      Select(Less(rounded, Splat(kLowestNormalHiFloat8)), subnormal, base + below_one + field);
  return Select(Less(magnitude, Splat((127U - 23) << 23)), Splat(0U), SignCode<HiFloat8>(x) | code);
}

// ---- bfloat16 and float32

QUANTD_LANE_FN Floats Decode(BFloat16, Words code) { return AsFloats(ShiftLeft<16>(code)); }
QUANTD_LANE_FN Floats Decode(Float32, Words code) { return AsFloats(code); }

template <bool kSaturate, class Format>
QUANTD_LANE_FN Words ClampedBits(Floats x) {
  if constexpr (!kSaturate) return AsWords(x);
  return AsWords(
      WithSign(AsFloats(Min(MagnitudeBits(x), AsWords(Splat(Format::kMax)))), AsWords(x)));
}

// Drops the low bits of a float32, rounding to nearest, ties to even.
template <int kDropped>
QUANTD_LANE_FN Words RoundOffBits(Words bits) {
  const Words odd = ShiftRight<kDropped>(bits) & Splat(1U);
  return ShiftRight<kDropped>(bits + Splat((1U << (kDropped - 1)) - 1) + odd);
}

template <bool kSaturate>
QUANTD_LANE_FN Words NearestUnmasked(BFloat16, Floats x) {
  return RoundOffBits<16>(ClampedBits<kSaturate, BFloat16>(x));
}

template <bool kSaturate>
QUANTD_LANE_FN Words NearestUnmasked(Float32, Floats x) {
  return ClampedBits<kSaturate, Float32>(x);
}

// ---- The rules that all those floats share

// NaN gives any code.
template <bool kSaturate, class Format>
QUANTD_LANE_FN Words NearestCode(Format format, Floats x) {
  const Words code = NearestUnmasked<kSaturate>(format, x);
  if constexpr (MiniFloatFormat<Format>) return LowBits<Format>(code);
  return code;
}

template <class Format>
  requires(!IntegerFormat<Format>)
QUANTD_LANE_FN Words EncodeUnmasked(Format format, Floats x) {
  return Select(IsNumber(x), NearestUnmasked<true>(format, x), Splat(0U));
}

template <class Format>
QUANTD_LANE_FN Words Encode(Format format, Floats x) {
  return LowBits<Format>(EncodeUnmasked(format, x));
}

template <bool kSaturate, class Format>
  requires requires { Format::kNaNCode; }
QUANTD_LANE_FN Words Cast(Format format, Floats x) {
  constexpr bool kClamp = kSaturate || Format::kNaNCode == 0;  // Or it has no code for overflow.
  return Select(IsNumber(x), NearestCode<kClamp>(format, x), Splat(Format::kNaNCode));
}

// ---- Formats that go one way only

QUANTD_LANE_FN Floats Decode(Float8E8M0, Words code) {
  // Code 0, 2^-127, is a subnormal float32.
  const Words bits = Max(ShiftLeft<23>(code), Splat(1U << 22));
  return AsFloats(Select(Less(code, Splat(Float8E8M0::kNaNCode)), bits, Splat(Float32::kNaNCode)));
}

template <bool kSaturate>
QUANTD_LANE_FN WordPair Cast(Complex64, Floats x) {
  return {Cast<kSaturate>(Float32{}, x), Splat(0U)};
}

template <bool kSaturate>
QUANTD_LANE_FN WordPair Cast(Float64, Floats x) {
  const Words bits = Cast<false>(Float32{}, x);
  const Words magnitude = bits & Splat(~kSignBit);
  // A subnormal is its bits times 2^-149, and converting those as an integer normalizes it.
  const auto subnormal = Less(magnitude, Splat(1U << 23));
  const Words normal = Select(subnormal, AsWords(FromInt32(magnitude)), magnitude);
  const Words rebias = Select(subnormal, Splat((896U - 149) << 20), Splat(896U << 20));
  Words high = Select(Less(magnitude, Splat(1U)), Splat(0U), ShiftRight<3>(normal) + rebias);
  Words low = ShiftLeft<29>(normal);
  high = Select(Less(magnitude, Splat(kInfinityBits)), high, high | Splat(0x7FF00000U));
  if constexpr (kSaturate) {
    // The double just below infinity is the largest finite one.
    const auto infinite = Less(AsFloats(Splat(kInfinityBits - 1)), AsFloats(magnitude));
    high = Select(infinite, high - Splat(1U), high);
    low = Select(infinite, Splat(~0U), low);
  }
  return {low, high | (bits & Splat(kSignBit))};
}
