// Reads and writes any format, four vectors at a time, which fill one vector of bytes.
#if defined(QUANTD_DEVICE_CPU_STEPS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef QUANTD_DEVICE_CPU_STEPS_INL_H_
#undef QUANTD_DEVICE_CPU_STEPS_INL_H_
#else
#define QUANTD_DEVICE_CPU_STEPS_INL_H_
#endif

#include <type_traits>

#include "device/cpu/lanes-inl.h"
#include "device/cpu/tile.h"

HWY_BEFORE_NAMESPACE();
namespace quantd::cpu::HWY_NAMESPACE {

inline constexpr size_t kStep = 4 * kLanes;
static_assert(kTileMultiple % kStep == 0);

struct Step {
  Floats a, b, c, d;
};

HWY_INLINE Step operator+(Step x, Step y) { return {x.a + y.a, x.b + y.b, x.c + y.c, x.d + y.d}; }
HWY_INLINE Step operator-(Step x, Step y) { return {x.a - y.a, x.b - y.b, x.c - y.c, x.d - y.d}; }
HWY_INLINE Step operator*(Step x, Step y) { return {x.a * y.a, x.b * y.b, x.c * y.c, x.d * y.d}; }
HWY_INLINE Step operator/(Step x, Step y) { return {x.a / y.a, x.b / y.b, x.c / y.c, x.d / y.d}; }

template <uint32_t kBits>
constexpr size_t OffsetOf(size_t element) {
  return kBits == 4 ? element / 2 : element * (kBits / 8);
}

// ---- Reading

// Loads the codes of the vector that starts at element `i`.
template <uint32_t kBits>
HWY_INLINE Words LoadCodes(const uint8_t* codes, size_t i) {
  const uint8_t* from = codes + OffsetOf<kBits>(i);
  if constexpr (kBits == 32) {
    return LoadBytes(kWords, from);
  } else if constexpr (kBits >= 8) {
    using Code = hwy::UnsignedFromSize<kBits / 8>;
    return hn::PromoteTo(kWords, LoadBytes(hn::Rebind<Code, decltype(kWords)>(), from));
  } else {
#if HWY_TARGET == HWY_SCALAR
    return Splat((*from >> (i % 2 * 4)) & 0xFU);
#else
    const hn::Rebind<uint8_t, decltype(kWords)> bytes;
    const hn::Repartition<uint16_t, decltype(bytes)> pairs;
    const auto packed = hn::PromoteTo(pairs, hn::LoadU(hn::Half<decltype(bytes)>(), from));
    const auto spread = (packed | ShiftLeft<4>(packed)) & hn::Set(pairs, 0x0F0F);
    return hn::PromoteTo(kWords, hn::BitCast(bytes, spread));
#endif
  }
}

// On other targets Highway emulates float16, without infinity or NaN.
template <class Format>
concept InHardware = std::is_same_v<Format, Float16> && static_cast<bool>(QUANTD_AVX2_OR_LATER);

template <class Format>
using HardwareTag =
    hn::Rebind<std::conditional_t<InHardware<Format>, hwy::float16_t, float>, decltype(kFloats)>;

template <class Format>
HWY_INLINE Floats LoadValues(const uint8_t* codes, size_t i) {
  if constexpr (InHardware<Format>) {
    return hn::PromoteTo(kFloats, LoadBytes(HardwareTag<Format>(), codes + 2 * i));
  } else if constexpr (std::is_same_v<Format, Int8>) {
    const hn::Rebind<int8_t, decltype(kInts)> bytes;
    return hn::ConvertTo(kFloats, hn::PromoteTo(kInts, LoadBytes(bytes, codes + i)));
  } else {
    return Decode(Format{}, LoadCodes<Format::kBits>(codes, i));
  }
}

// Made before a loop, so that a specialization can keep tables in registers.
template <class Format>
struct VectorReader {
  HWY_INLINE Floats Read(const uint8_t* x, size_t i) const { return LoadValues<Format>(x, i); }
};

#if QUANTD_AVX2_OR_LATER
// An 8-bit float's fields fit in those of a float16, whose bias a factor then corrects.
template <MiniFloatFormat Format>
  requires(Format::kBits == 8)
struct VectorReader<Format> {
  HWY_INLINE Floats Read(const uint8_t* x, size_t i) const {
    constexpr int kShift = Float16::kFractionBits - Format::kFractionBits;
    const hn::Rebind<int16_t, decltype(kInts)> halves;
    auto bits = ShiftLeft<kShift>(
        hn::PromoteTo(halves, LoadBytes(hn::Rebind<int8_t, decltype(halves)>(), x + i)));
    const hn::Rebind<hwy::float16_t, decltype(halves)> float16s;
    if constexpr (Format::kHasInfinity) return hn::PromoteTo(kFloats, hn::BitCast(float16s, bits));
    // The exponent's top bit has a copy of the sign. It must be set for NaN alone, whose code has
    // all the bits below it set.
    const auto top = hn::Set(halves, 0x4000);
    bits = hn::AndNot(top, bits);
    bits |= (bits + hn::Set(halves, 1 << kShift)) & top;
    return hn::PromoteTo(kFloats, hn::BitCast(float16s, bits)) *
           Splat(float{1 << (Float16::kBias - Format::kBias)});
  }
};

// Eight lanes can look up only a code's magnitude. So the whole code is moved under the value's
// sign, and the table has the bits that cancel all of it but the sign.
template <MiniFloatFormat Format>
  requires(Format::kBits == 4)
struct VectorReader<Format> {
  HWY_INLINE Floats Read(const uint8_t* x, size_t i) const {
#if QUANTD_AVX512
    const Words codes = LoadCodes<4>(x, i);
    const Words found = hn::TableLookupLanes(table, hn::IndicesFromVec(kWords, codes));
#else
    uint32_t word = 0;
    std::memcpy(&word, x + i / 2, sizeof(word));
    const Words codes = Splat(word) >> ShiftLeft<2>(lanes);  // With later codes above them.
    const Words found = {_mm256_permutevar8x32_epi32(table.raw, codes.raw)};
#endif
    return AsFloats(found ^ ShiftLeft<28>(codes));
  }

  const Words lanes = hn::Iota(kWords, 0);
  const Words table = AsWords(Decode(Format{}, lanes)) ^ ShiftLeft<28>(lanes);
};
#endif

template <class Format>
struct Reader {
  HWY_INLINE Step Read(const uint8_t* x) const {
    return {vectors.Read(x, 0), vectors.Read(x, kLanes), vectors.Read(x, 2 * kLanes),
            vectors.Read(x, 3 * kLanes)};
  }

  const VectorReader<Format> vectors = {};
};

HWY_INLINE Step LoadFloats(const float* values) {
  return Reader<Float32>{}.Read(reinterpret_cast<const uint8_t*>(values));
}

// ---- Writing

// Where a step's codes go. With `bypass_cache`, that is aligned to their size or to a vector's.
struct Destination {
  uint8_t* bytes;
  bool bypass_cache;

  // Stores the `index`th of the step's vectors.
  template <class Vector>
  HWY_INLINE void Store(Vector vector, size_t index = 0) const {
    constexpr size_t kSize = hn::MaxLanes(hn::DFromV<Vector>()) * sizeof(hn::TFromV<Vector>);
    if constexpr (kSize >= 16) {
      const hn::Repartition<uint8_t, hn::DFromV<Vector>> tag;
      if (bypass_cache) return hn::Stream(hn::BitCast(tag, vector), tag, bytes + index * kSize);
    }
    StoreBytes(vector, bytes + index * kSize);
  }
};

#if HWY_TARGET != HWY_SCALAR
// The low halves of the lanes of `first` and then `second`.
template <class Vector>
HWY_INLINE auto LowHalves(Vector first, Vector second) {
  const hn::RepartitionToNarrow<hn::DFromV<Vector>> halves;
  return hn::ConcatEven(halves, hn::BitCast(halves, second), hn::BitCast(halves, first));
}

// Stores the low kBits of each byte.
template <uint32_t kBits, class Bytes>
HWY_INLINE void StoreNarrowCodes(Bytes codes, Destination to) {
  if constexpr (kBits == 8) {
    to.Store(codes);
  } else {
    const hn::ScalableTag<uint16_t> halves;
    const auto pairs = hn::BitCast(halves, codes) & hn::Set(halves, 0x0F0F);
#if QUANTD_AVX512
    const __m512i packed = _mm512_maddubs_epi16(pairs.raw, _mm512_set1_epi16(0x1001));
    to.Store(hn::Vec256<uint8_t>{_mm512_maskz_cvtepi16_epi8(~0U, packed)});
#else
    to.Store(hn::TruncateTo(hn::Rebind<uint8_t, decltype(halves)>(), pairs | ShiftRight<4>(pairs)));
#endif
  }
}
#endif

#if QUANTD_AVX2_OR_LATER
inline constexpr hn::ScalableTag<int8_t> kSignedBytes;

// Clamps four vectors of int32 to int8, or to uint8.
template <bool kSigned>
HWY_INLINE auto ClampToBytes(Words a, Words b, Words c, Words d) {
  const auto first = QUANTD_X86(packs_epi32)(a.raw, b.raw);
  const auto second = QUANTD_X86(packs_epi32)(c.raw, d.raw);
  const Words packed = {kSigned ? QUANTD_X86(packs_epi16)(first, second)
                                : QUANTD_X86(packus_epi16)(first, second)};
  // Packing works within blocks of 128 bits, so the words of the four vectors have taken turns.
  constexpr int kLogBlocks = kLanes == 16 ? 2 : 1;
  const Words lane = hn::Iota(kWords, 0);
  const Words in_order =
      ShiftLeft<2>(lane & Splat((1U << kLogBlocks) - 1)) | ShiftRight<kLogBlocks>(lane);
  return hn::BitCast(kSignedBytes,
                     hn::TableLookupLanes(packed, hn::IndicesFromVec(kWords, in_order)));
}
#endif

// Stores the low kBits of each lane.
template <uint32_t kBits>
HWY_INLINE void StoreCodes(Words a, Words b, Words c, Words d, Destination to) {
  if constexpr (kBits == 32) {
    to.Store(a, 0);
    to.Store(b, 1);
    to.Store(c, 2);
    to.Store(d, 3);
  } else {
#if HWY_TARGET == HWY_SCALAR
    uint64_t all = 0;
    for (const Words code : {d, c, b, a}) all = all << kBits | (code.raw & ((1U << kBits) - 1));
    std::memcpy(to.bytes, &all, kBits / 2);
#else
    if constexpr (kBits == 16) {
      to.Store(LowHalves(a, b), 0);
      to.Store(LowHalves(c, d), 1);
    } else {
#if HWY_TARGET == HWY_AVX2
      const Words low = Splat(0xFFU);
      StoreNarrowCodes<kBits>(ClampToBytes<false>(a & low, b & low, c & low, d & low), to);
#else
      StoreNarrowCodes<kBits>(LowHalves(LowHalves(a, b), LowHalves(c, d)), to);
#endif
    }
#endif
  }
}

template <uint32_t kBits>
  requires(kBits == 64)
HWY_INLINE void StoreCodes(WordPair a, WordPair b, WordPair c, WordPair d, Destination to) {
  HWY_ALIGN uint32_t words[2 * kStep];
  hn::StoreInterleaved2(a.low, a.high, kWords, words);
  hn::StoreInterleaved2(b.low, b.high, kWords, words + 2 * kLanes);
  hn::StoreInterleaved2(c.low, c.high, kWords, words + 4 * kLanes);
  hn::StoreInterleaved2(d.low, d.high, kWords, words + 6 * kLanes);
  HWY_UNROLL(8)
  for (size_t i = 0; i < 8; ++i) to.Store(hn::Load(kWords, words + i * kLanes), i);
}

// Which of the codec's rules turns a value into a code.
enum class Rule : uint8_t { kEncode, kCast, kSaturatingCast, kUnchanged };

template <class Format, Rule kRule>
HWY_INLINE auto CodeOf(Floats x) {
  if constexpr (kRule == Rule::kUnchanged) {
    return AsWords(x);
  } else if constexpr (kRule == Rule::kEncode) {
    return EncodeUnmasked(Format{}, x);
  } else {
    constexpr bool kSaturate = kRule == Rule::kSaturatingCast;
    return Cast<kSaturate>(Format{}, x);
  }
}

template <class Format, Rule kRule>
HWY_INLINE void WriteByCodec(Step x, Destination to) {
  StoreCodes<Format::kBits>(CodeOf<Format, kRule>(x.a), CodeOf<Format, kRule>(x.b),
                            CodeOf<Format, kRule>(x.c), CodeOf<Format, kRule>(x.d), to);
}

// Made before a loop, as a Reader is.
template <class Format, Rule kRule>
struct Writer {
  HWY_INLINE void Write(Step x, Destination to) const { WriteByCodec<Format, kRule>(x, to); }
};

template <InHardware Format>
struct Writer<Format, Rule::kCast> {
  // The cast to float32 leaves only the one NaN.
  static HWY_INLINE auto Narrow(Floats x) {
    return hn::DemoteTo(HardwareTag<Format>(), AsFloats(Cast<false>(Float32{}, x)));
  }

  HWY_INLINE void Write(Step x, Destination to) const {
    to.Store(Narrow(x.a), 0);
    to.Store(Narrow(x.b), 1);
    to.Store(Narrow(x.c), 2);
    to.Store(Narrow(x.d), 3);
  }
};

#if QUANTD_AVX2_OR_LATER
// These processors convert NaN, and whatever is outside int32's range, to its lowest value.
template <IntegerFormat Format>
  requires(Format::kBits <= 8)
struct Writer<Format, Rule::kEncode> {
  static HWY_INLINE Words Rounded(Floats x) {
    return {
        QUANTD_X86(cvtps_epi32)(Select(IsNumber(x), Min(x, Splat(Format::kMax)), Splat(0.0F)).raw)};
  }

  HWY_INLINE void Write(Step x, Destination to) const {
    auto codes =
        ClampToBytes<Format::kSigned>(Rounded(x.a), Rounded(x.b), Rounded(x.c), Rounded(x.d));
    if constexpr (Format::kBits == 4) codes = Max(codes, hn::Set(kSignedBytes, int8_t{-8}));
    StoreNarrowCodes<Format::kBits>(codes, to);
  }
};

template <IntegerFormat Format>
  requires(Format::kBits <= 16)
struct Writer<Format, Rule::kCast> {
  // In the low bits, that lowest value is right for all but an overflow upwards.
  static HWY_INLINE Words Truncated(Floats x) {
    const Condition overflows = Less(AsFloats(AsWords(Splat(0x1p31F)) - Splat(1U)), x);
    return Words{QUANTD_X86(cvttps_epi32)(x.raw)} | hn::VecFromMask(kWords, overflows);
  }

  HWY_INLINE void Write(Step x, Destination to) const {
    StoreCodes<Format::kBits>(Truncated(x.a), Truncated(x.b), Truncated(x.c), Truncated(x.d), to);
  }
};
#endif

}  // namespace quantd::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
