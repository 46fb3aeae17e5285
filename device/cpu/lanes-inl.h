// The codec's lane operations on Highway vectors.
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

#include "hwy/highway.h"
#include "tensor/formats.h"

#undef QUANTD_AVX2_OR_LATER
#define QUANTD_AVX2_OR_LATER (HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2)
#undef QUANTD_AVX512
#define QUANTD_AVX512 (HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3)
// Names an x86 intrinsic for this target's vectors.
#undef QUANTD_X86
#if QUANTD_AVX512
#define QUANTD_X86(name) _mm512_##name
#else
#define QUANTD_X86(name) _mm256_##name
#endif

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

}  // namespace quantd::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
