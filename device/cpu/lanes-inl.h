// The codec's lane operations on Highway vectors, and the loop that maps a tile through them.
// Compiled once for each instruction set, hence Highway's toggling include guard.
#if defined(QUANTD_DEVICE_CPU_LANES_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef QUANTD_DEVICE_CPU_LANES_INL_H_
#undef QUANTD_DEVICE_CPU_LANES_INL_H_
#else
#define QUANTD_DEVICE_CPU_LANES_INL_H_
#endif

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "device/cpu/tile.h"
#include "hwy/cache_control.h"
#include "hwy/highway.h"
#include "tensor/formats.h"

HWY_BEFORE_NAMESPACE();
namespace quantd::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

inline constexpr hn::ScalableTag<float> kFloats;
inline constexpr hn::ScalableTag<uint32_t> kWords;
inline constexpr hn::ScalableTag<int32_t> kInts;
inline constexpr size_t kLanes = hn::MaxLanes(kFloats);

using Floats = hn::VFromD<decltype(kFloats)>;
using Words = hn::VFromD<decltype(kWords)>;
using Condition = hn::Mask<hn::ScalableTag<uint32_t>>;

using hn::Max;
using hn::Min;
using hn::ShiftLeft;
using hn::ShiftRight;

HWY_INLINE Floats Splat(float value) { return hn::Set(kFloats, value); }
HWY_INLINE Words Splat(uint32_t value) { return hn::Set(kWords, value); }
HWY_INLINE Words AsWords(Floats x) { return hn::BitCast(kWords, x); }
HWY_INLINE Floats AsFloats(Words bits) { return hn::BitCast(kFloats, bits); }
HWY_INLINE Floats FromInt32(Words x) { return hn::ConvertTo(kFloats, hn::BitCast(kInts, x)); }
HWY_INLINE Words ToInt32(Floats x) { return hn::BitCast(kWords, hn::ConvertTo(kInts, x)); }

HWY_INLINE Condition Less(Floats a, Floats b) { return hn::RebindMask(kWords, hn::Lt(a, b)); }
HWY_INLINE Condition Less(Words a, Words b) {
  return hn::RebindMask(kWords, hn::Lt(hn::BitCast(kInts, a), hn::BitCast(kInts, b)));
}
HWY_INLINE Condition IsNumber(Floats x) { return hn::RebindMask(kWords, hn::Eq(x, x)); }

HWY_INLINE Words Select(Condition condition, Words yes, Words no) {
  return hn::IfThenElse(condition, yes, no);
}
HWY_INLINE Floats Select(Condition condition, Floats yes, Floats no) {
  return hn::IfThenElse(hn::RebindMask(kFloats, condition), yes, no);
}

#define QUANTD_LANE_FN HWY_INLINE
#include "tensor/codec-inl.h"
// The scale rules build on the codec.
#include "device/scale_rules-inl.h"
#undef QUANTD_LANE_FN

// Tensor bytes may sit at any address, so they are never accessed through a wider pointer.
template <class Tag>
HWY_INLINE hn::VFromD<Tag> LoadBytes([[maybe_unused]] Tag tag, const void* from) {
#if HWY_TARGET == HWY_SCALAR
  hn::VFromD<Tag> vector;
  std::memcpy(&vector.raw, from, sizeof(vector.raw));
  return vector;
#else
  return hn::BitCast(tag,
                     hn::LoadU(hn::Repartition<uint8_t, Tag>(), static_cast<const uint8_t*>(from)));
#endif
}

template <class Vector>
HWY_INLINE void StoreBytes(Vector vector, void* to) {
#if HWY_TARGET == HWY_SCALAR
  std::memcpy(to, &vector.raw, sizeof(vector.raw));
#else
  const hn::Repartition<uint8_t, hn::DFromV<Vector>> bytes;
  hn::StoreU(hn::BitCast(bytes, vector), bytes, static_cast<uint8_t*>(to));
#endif
}

template <uint32_t kBits>
constexpr size_t OffsetOf(size_t element) {
  return kBits == 4 ? element / 2 : element * (kBits / 8);
}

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
inline constexpr bool kHasFloat16Instructions = HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2;

template <class Format>
HWY_INLINE Floats LoadValues(const uint8_t* codes, size_t i) {
  if constexpr (std::is_same_v<Format, Float16> && kHasFloat16Instructions) {
    const hn::Rebind<std::conditional_t<Format::kBits == 16, hwy::float16_t, void>,
                     decltype(kFloats)>
        halves;
    return hn::PromoteTo(kFloats, LoadBytes(halves, codes + 2 * i));
  } else {
    return Decode(Format{}, LoadCodes<Format::kBits>(codes, i));
  }
}

// Codes are stored four vectors at a time, which fill one vector of bytes.
inline constexpr size_t kStep = 4 * kLanes;
static_assert(kTileMultiple % kStep == 0);

#if HWY_TARGET != HWY_SCALAR
// The low halves of the lanes of `first` and then `second`.
template <class Vector>
HWY_INLINE auto LowHalves(Vector first, Vector second) {
  const hn::RepartitionToNarrow<hn::DFromV<Vector>> halves;
  return hn::ConcatEven(halves, hn::BitCast(halves, second), hn::BitCast(halves, first));
}
#endif

// Stores the low kBits of each lane.
template <uint32_t kBits>
HWY_INLINE void StoreCodes(Words a, Words b, Words c, Words d, uint8_t* to) {
  if constexpr (kBits == 32) {
    StoreBytes(a, to);
    StoreBytes(b, to + 4 * kLanes);
    StoreBytes(c, to + 8 * kLanes);
    StoreBytes(d, to + 12 * kLanes);
  } else {
#if HWY_TARGET == HWY_SCALAR
    uint64_t all = 0;
    for (const Words code : {d, c, b, a}) all = all << kBits | (code.raw & ((1U << kBits) - 1));
    std::memcpy(to, &all, kBits / 2);
#else
    const auto first = LowHalves(a, b);
    const auto second = LowHalves(c, d);
    if constexpr (kBits == 16) {
      StoreBytes(first, to);
      StoreBytes(second, to + 4 * kLanes);
    } else if constexpr (kBits == 8) {
      StoreBytes(LowHalves(first, second), to);
    } else {
      const hn::DFromV<decltype(first)> halves;
      const auto pairs = hn::BitCast(halves, LowHalves(first, second)) & hn::Set(halves, 0x0F0F);
      const auto packed = pairs | ShiftRight<4>(pairs);
      StoreBytes(hn::LowerHalf(LowHalves(packed, packed)), to);
    }
#endif
  }
}

template <uint32_t kBits>
  requires(kBits == 64)
HWY_INLINE void StoreCodes(WordPair a, WordPair b, WordPair c, WordPair d, uint8_t* to) {
  HWY_ALIGN uint32_t words[2 * kStep];
  hn::StoreInterleaved2(a.low, a.high, kWords, words);
  hn::StoreInterleaved2(b.low, b.high, kWords, words + 2 * kLanes);
  hn::StoreInterleaved2(c.low, c.high, kWords, words + 4 * kLanes);
  hn::StoreInterleaved2(d.low, d.high, kWords, words + 6 * kLanes);
  std::memcpy(to, words, sizeof(words));
}

// A TileFn that stores `Op::Apply(x's values, operands, index)` as codes of `Out`.
template <class In, class Out, class Op>
void MapTile(const uint8_t* x, Operands operands, size_t count, uint8_t* y) {
  for (size_t i = 0; i < count; i += kStep) {
    const uint8_t* from = x + OffsetOf<In::kBits>(i);
    for (size_t line = 0; line < OffsetOf<In::kBits>(kStep); line += 64) {
      hwy::Prefetch(from + line + kPrefetchBytes);
    }
    StoreCodes<Out::kBits>(Op::Apply(LoadValues<In>(from, 0), operands, i),
                           Op::Apply(LoadValues<In>(from, kLanes), operands, i + kLanes),
                           Op::Apply(LoadValues<In>(from, 2 * kLanes), operands, i + 2 * kLanes),
                           Op::Apply(LoadValues<In>(from, 3 * kLanes), operands, i + 3 * kLanes),
                           y + OffsetOf<Out::kBits>(i));
  }
}

}  // namespace quantd::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
