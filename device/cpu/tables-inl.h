// Shortcuts for AVX-512, which looks up 32 values at once in a table of 64. The narrow formats'
// values are all exact in bfloat16, so that is what the tables take and give. The codec fills them.
#if defined(QUANTD_DEVICE_CPU_TABLES_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef QUANTD_DEVICE_CPU_TABLES_INL_H_
#undef QUANTD_DEVICE_CPU_TABLES_INL_H_
#else
#define QUANTD_DEVICE_CPU_TABLES_INL_H_
#endif

#include <array>
#include <bit>

#include "device/cpu/steps-inl.h"
#include "tensor/scalar_codec.h"

#if QUANTD_AVX512
HWY_BEFORE_NAMESPACE();
namespace quantd::cpu::HWY_NAMESPACE {

inline constexpr hn::ScalableTag<uint16_t> kHalves;
using Halves = hn::VFromD<decltype(kHalves)>;

HWY_INLINE Halves SplatHalves(uint32_t value) {
  return hn::Set(kHalves, static_cast<uint16_t>(value));
}

constexpr uint32_t BFloat16Bits(float value) { return std::bit_cast<uint32_t>(value) >> 16; }

// Each entry lies at its index modulo 64, since a lookup ignores the higher bits.
inline std::array<uint16_t, 64> Tabulate(uint32_t (*entry)(uint32_t), uint32_t first) {
  std::array<uint16_t, 64> entries = {};
  for (uint32_t i = first; i < first + 64; ++i) entries[i % 64] = static_cast<uint16_t>(entry(i));
  return entries;
}

class Table {
 public:
  // Holds kEntry(i) for the 64 values of i from kFirst.
  template <uint32_t (*kEntry)(uint32_t), uint32_t kFirst>
  static HWY_INLINE Table Of() {
    static const std::array<uint16_t, 64> entries = Tabulate(kEntry, kFirst);
    return {hn::LoadU(kHalves, entries.data()), hn::LoadU(kHalves, entries.data() + 32)};
  }

  HWY_INLINE Halves operator[](Halves i) const {
    return Halves{_mm512_permutex2var_epi16(low_.raw, i.raw, high_.raw)};
  }

 private:
  HWY_INLINE Table(Halves low, Halves high) : low_(low), high_(high) {}

  Halves low_;
  Halves high_;
};

// ---- Reading

// Sixteen of 32 bfloat16 values, from `first`.
HWY_INLINE Floats Widen(Halves values, uint32_t first) {
  const Words indices = ShiftLeft<16>(hn::Iota(kWords, first));
  return AsFloats(Words{_mm512_maskz_permutexvar_epi16(0xAAAAAAAA, indices.raw, values.raw)});
}

HWY_INLINE Step Widen(Halves first, Halves second) {
  return {Widen(first, 0), Widen(first, kLanes), Widen(second, 0), Widen(second, kLanes)};
}

template <>
struct Reader<BFloat16> {
  HWY_INLINE Step Read(const uint8_t* x) const {
    return Widen(LoadBytes(kHalves, x), LoadBytes(kHalves, x + sizeof(Halves)));
  }
};

template <class Format>
uint32_t ValueOfCode(uint32_t code) {
  return scalar::Cast<false>(BFloat16{}, scalar::Decode(Format{}, scalar::LowBits<Format>(code)));
}

template <class Format>
  requires(Format::kBits == 4)
struct Reader<Format> {
  HWY_INLINE Halves Values(const uint8_t* x) const {
    const Words pairs = LoadCodes<8>(x, 0);
    return values[hn::BitCast(kHalves, pairs | ShiftLeft<12>(pairs))];
  }
  HWY_INLINE Step Read(const uint8_t* x) const { return Widen(Values(x), Values(x + kLanes)); }

  const Table values = Table::Of<ValueOfCode<Format>, 0>();
};

template <class Format>
  requires(Format::kBits == 8 && !IntegerFormat<Format> && requires { Format::kMax; })
struct Reader<Format> {
  HWY_INLINE Halves Values(const uint8_t* x) const {
    const Halves codes =
        hn::PromoteTo(kHalves, hn::LoadU(hn::Rebind<uint8_t, decltype(kHalves)>(), x));
    const auto is_odd_quarter = hn::TestBit(codes, SplatHalves(64));
    return hn::IfThenElse(hn::TestBit(codes, SplatHalves(128)),
                          hn::IfThenElse(is_odd_quarter, fourth[codes], third[codes]),
                          hn::IfThenElse(is_odd_quarter, second[codes], first[codes]));
  }
  HWY_INLINE Step Read(const uint8_t* x) const { return Widen(Values(x), Values(x + 2 * kLanes)); }

  const Table first = Table::Of<ValueOfCode<Format>, 0>();
  const Table second = Table::Of<ValueOfCode<Format>, 64>();
  const Table third = Table::Of<ValueOfCode<Format>, 128>();
  const Table fourth = Table::Of<ValueOfCode<Format>, 192>();
};

// ---- Writing

// Two vectors as bfloat16, with the last bit set wherever a lower one was. That keeps each value on
// its side of every tie of a narrow format, and NaN apart from infinity.
struct Narrowed {
  HWY_INLINE Narrowed(Floats first, Floats second)
      : bits(hn::ConcatOdd(kHalves, hn::BitCast(kHalves, second), hn::BitCast(kHalves, first))),
        rest(LowHalves(AsWords(first), AsWords(second))),
        magnitude((bits & SplatHalves(0x7FFF)) | Min(rest, SplatHalves(1))) {}

  HWY_INLINE Halves MagnitudeWithin(float least, float most) const {
    return Min(Max(magnitude, SplatHalves(BFloat16Bits(least))), SplatHalves(BFloat16Bits(most)));
  }
  template <class Format>
  HWY_INLINE Halves Sign() const {
    return ShiftRight<16 - Format::kBits>(bits) & SplatHalves(1U << (Format::kBits - 1));
  }
  HWY_INLINE auto IsNumber() const { return magnitude < SplatHalves((kInfinityBits >> 16) + 1); }

  const Halves bits;  // Each float's upper half,
  const Halves rest;  // and its lower one.
  const Halves magnitude;
};

template <>
struct Writer<BFloat16, Rule::kCast> {
  static HWY_INLINE Halves Codes(Narrowed x) {
    // An odd code turns a tie into more than half.
    const auto rounds_up = SplatHalves(0x8000) < (x.rest | (x.bits & SplatHalves(1)));
    return hn::IfThenElse(x.IsNumber(), hn::IfThenElse(rounds_up, x.bits + SplatHalves(1), x.bits),
                          SplatHalves(BFloat16::kNaNCode));
  }
  HWY_INLINE void Write(Step x, Destination to) const {
    to.Store(Codes({x.a, x.b}), 0);
    to.Store(Codes({x.c, x.d}), 1);
  }
};

// For codes with nothing above their low byte.
template <uint32_t kBits>
HWY_INLINE void StoreCodes(Halves first, Halves second, Destination to) {
  const __m512i in_order = _mm512_setr_epi64(0, 2, 4, 6, 1, 3, 5, 7);
  StoreNarrowCodes<kBits>(hn::Vec512<uint8_t>{_mm512_permutexvar_epi64(
                              in_order, _mm512_packus_epi16(first.raw, second.raw))},
                          to);
}

// Its rules are all one. With a bit for the tie and one for anything below, its whole range fits.
template <MiniFloatFormat Format, Rule kRule>
  requires(Format::kBits == 4)
struct Writer<Format, kRule> {
  static constexpr int kDropped = 7 - Format::kFractionBits - 2;
  static constexpr float kLargestZero = Format::kSmallest / 2;
  static constexpr uint32_t kFirst = BFloat16Bits(kLargestZero) >> kDropped;
  static_assert((BFloat16Bits(Format::kMax) >> kDropped) - kFirst < 64);

  static uint32_t CodeAt(uint32_t index) {
    return scalar::Encode(Format{}, scalar::AsFloats(index << (16 + kDropped)));
  }

  HWY_INLINE Halves Codes(Narrowed x) const {
    const Halves dropped = SplatHalves((1U << kDropped) - 1);
    const Halves magnitude = x.MagnitudeWithin(kLargestZero, Format::kMax);
    const Halves index = ShiftRight<kDropped>(magnitude | ((magnitude & dropped) + dropped));
    return hn::IfThenElseZero(x.IsNumber(), codes[index] | x.Sign<Format>());
  }
  HWY_INLINE void Write(Step x, Destination to) const {
    StoreCodes<4>(Codes({x.a, x.b}), Codes({x.c, x.d}), to);
  }

  const Table codes = Table::Of<CodeAt, kFirst>();
};

// No table would be quicker, but the signs go in 32 at a time, and NaN is left to a rare branch.
template <MiniFloatFormat Format, Rule kRule>
  requires(Format::kBits == 8)
struct Writer<Format, kRule> {
  static HWY_INLINE Halves Codes(Floats first, Floats second) {
    constexpr bool kSaturate = kRule != Rule::kCast;
    return LowHalves(NearestUnsigned<kSaturate>(Format{}, first),
                     NearestUnsigned<kSaturate>(Format{}, second)) |
           Narrowed(first, second).Sign<Format>();
  }
  HWY_INLINE void Write(Step x, Destination to) const {
    const __mmask16 numbers = _mm512_mask_cmp_ps_mask(
        _mm512_cmp_ps_mask(x.a.raw, x.b.raw, _CMP_ORD_Q), x.c.raw, x.d.raw, _CMP_ORD_Q);
    if (HWY_UNLIKELY(numbers != 0xFFFF)) return WriteByCodec<Format, kRule>(x, to);
    StoreCodes<8>(Codes(x.a, x.b), Codes(x.c, x.d), to);
  }
};

// The tables go by a bfloat16's exponent field.
template <Rule kRule>
struct Writer<HiFloat8, kRule> {
  static constexpr float kZero = 0x1p-24F;  // The greatest power of two that rounds to zero.
  static constexpr uint32_t kFirst = BFloat16Bits(kZero) >> 7;

  static uint32_t DroppedBits(uint32_t exponent) {
    return scalar::HiFloat8DroppedBits(exponent << 23) - 16;
  }
  static uint32_t HalfStep(uint32_t exponent) {
    return exponent == kFirst ? 0 : 1U << (DroppedBits(exponent) - 1);
  }
  static uint32_t CodeOffset(uint32_t exponent) {
    return scalar::Encode(HiFloat8{}, scalar::AsFloats(exponent << 23)) -
           (exponent << 7 >> DroppedBits(exponent));
  }

  HWY_INLINE Halves Codes(Narrowed x) const {
    const Halves magnitude =
        x.MagnitudeWithin(kZero, kRule == Rule::kCast ? HiFloat8::kOverflow : HiFloat8::kMax);
    const Halves rounded = magnitude + half_steps[ShiftRight<7>(magnitude)];
    const Halves exponent = ShiftRight<7>(rounded);
    const Halves code = (rounded >> dropped_bits[exponent]) + code_offsets[exponent];
    const Halves signed_code =
        hn::IfThenZeroElse(code == SplatHalves(0), code | x.Sign<HiFloat8>());
    return hn::IfThenElse(x.IsNumber(), signed_code,
                          SplatHalves(kRule == Rule::kEncode ? 0 : HiFloat8::kNaNCode));
  }
  HWY_INLINE void Write(Step x, Destination to) const {
    StoreCodes<8>(Codes({x.a, x.b}), Codes({x.c, x.d}), to);
  }

  const Table half_steps = Table::Of<HalfStep, kFirst>();
  const Table dropped_bits = Table::Of<DroppedBits, kFirst>();
  const Table code_offsets = Table::Of<CodeOffset, kFirst>();
};

}  // namespace quantd::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#endif
