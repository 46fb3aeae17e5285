// The loops that change a value's format.
#include "device/cpu/tile.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "device/cpu/cast_tiles.cc"
#include "hwy/foreach_target.h"
// Each pass over this file includes these again.
#include "device/cpu/map_tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace quantd::cpu::HWY_NAMESPACE {

// Rounded, so it serves only a cast to float32.
template <>
struct Reader<Float64> {
  static HWY_INLINE Floats Values(const uint8_t* x) {
    const hn::ScalableTag<double> doubles;
#if HWY_TARGET == HWY_SCALAR
    return Splat(static_cast<float>(LoadBytes(doubles, x).raw));
#else
    const hn::Rebind<float, decltype(doubles)> half;
    return hn::Combine(kFloats, hn::DemoteTo(half, LoadBytes(doubles, x + 4 * kLanes)),
                       hn::DemoteTo(half, LoadBytes(doubles, x)));
#endif
  }
  HWY_INLINE Step Read(const uint8_t* x) const {
    return {Values(x), Values(x + 8 * kLanes), Values(x + 16 * kLanes), Values(x + 24 * kLanes)};
  }
};

// The low words, as bits, so it serves only a wrapping cast to 32 bits.
template <>
struct Reader<Int64> {
  static HWY_INLINE Floats Bits(const uint8_t* x) {
#if HWY_TARGET == HWY_SCALAR
    return LoadBytes(kFloats, x);
#else
    return hn::ConcatEven(kFloats, LoadBytes(kFloats, x + 4 * kLanes), LoadBytes(kFloats, x));
#endif
  }
  HWY_INLINE Step Read(const uint8_t* x) const {
    return {Bits(x), Bits(x + 8 * kLanes), Bits(x + 16 * kLanes), Bits(x + 24 * kLanes)};
  }
};

namespace {

#if QUANTD_AVX512
using Tabulated = FormatList<Int4, Float4E2M1, Float4E1M2, Float8E4M3, Float8E5M2, HiFloat8>;

// Their tables hold the bfloat16 codes already.
template <class In>
void LookUpTile(const Tile& given) {
  const Tile tile = given;
  const Reader<In> reader = {};
  for (size_t i = 0; i < static_cast<size_t>(tile.count); i += kStep) {
    const uint8_t* from = tile.x + OffsetOf<In::kBits>(i);
    const Destination to = {tile.y + OffsetOf<16>(i), tile.access.bypass_cache};
    Prefetch(from, tile.access.prefetch_bytes);
    to.Store(reader.Values(from), 0);
    to.Store(reader.Values(from + OffsetOf<In::kBits>(kStep / 2)), 1);
  }
}
#endif

template <class Ins, class Outs, Rule kRule = Rule::kCast>
TileFn FindCast(DType x, DType y) {
  if (!Includes(Ins{}, x) || !Includes(Outs{}, y)) return nullptr;
  return WithFormat(Ins{}, x, [=]<class In>(In) {
    return WithFormat(Outs{}, y, []<class Out>(Out) -> TileFn { return MapTile<In, Out, kRule>; });
  });
}

TileFn PickCast(DType x, DType y, bool saturate) {
  using Single = FormatList<Float32>;
  using Sixteens = FormatList<Float16, BFloat16>;
  using Narrow = FormatList<Int4, Int8, Float4E2M1, Float4E1M2, Float8E4M3, Float8E5M2, HiFloat8>;
  using Others = FormatList<Bool, Int16, Uint16, Float8E8M0, Float64>;
  if (saturate) return FindCast<Single, CastTargetFormats, Rule::kSaturatingCast>(x, y);
#if QUANTD_AVX512
  if (y == DType::kBFloat16 && Includes(Tabulated{}, x))
    return WithFormat(Tabulated{}, x, []<class In>(In) -> TileFn { return LookUpTile<In>; });
#endif
  // It would round an int32 twice.
  const bool rounds_once = x != DType::kInt32 || y == DType::kFloat32;
  if (Includes(QuantizedFormats{}, x) && Includes(FloatInputFormats{}, y) && rounds_once)
    return DequantizeTile(x, y);
  for (const auto find : {FindCast<Single, CastTargetFormats>, FindCast<Others, Single>,
                          FindCast<Sixteens, decltype(FloatInputFormats{} + Narrow{})>,
                          FindCast<FormatList<Int64>, FormatList<Int32>, Rule::kUnchanged>}) {
    if (const TileFn tile = find(x, y)) return tile;
  }
  return nullptr;
}

}  // namespace
}  // namespace quantd::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace quantd::cpu {

HWY_EXPORT(PickCast);

TileFn CastTile(DType x, DType y, bool saturate) {
  return HWY_DYNAMIC_DISPATCH(PickCast)(x, y, saturate);
}

}  // namespace quantd::cpu
#endif
