// The loops that apply scales.
#include "device/cpu/tile.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "device/cpu/scale_tiles.cc"
#include "hwy/foreach_target.h"
// Each pass over this file includes these again.
#include "device/cpu/map_tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace quantd::cpu::HWY_NAMESPACE {
namespace {

#define QUANTD_LANE_FN HWY_INLINE
#include "device/directed_rounding-inl.h"
#undef QUANTD_LANE_FN

// Each of these returns values that encoding, which rounds to nearest even, takes to the right
// code.
template <class Format>
HWY_INLINE Step Rounded(Format, Step x, Rounding /*rounding*/) {
  return x;
}

template <MiniFloatFormat Format>
  requires(Format::kBits == 4)
HWY_INLINE Step Rounded(Format format, Step x, Rounding rounding) {
  if (rounding == Rounding::kNearest) return x;
  return {Directed(format, x.a, rounding), Directed(format, x.b, rounding),
          Directed(format, x.c, rounding), Directed(format, x.d, rounding)};
}

template <IntegerFormat Format>
HWY_INLINE Step Rounded(Format, Step x, Rounding rounding) {
  using hn::Ceil, hn::Floor, hn::Trunc;
  if (rounding == Rounding::kNearest) return x;
  if (rounding == Rounding::kFloor) return {Floor(x.a), Floor(x.b), Floor(x.c), Floor(x.d)};
  if (rounding == Rounding::kCeil) return {Ceil(x.a), Ceil(x.b), Ceil(x.c), Ceil(x.d)};
  return {Trunc(x.a), Trunc(x.b), Trunc(x.c), Trunc(x.d)};
}

template <class Out>
struct Quantizing {
  static HWY_INLINE Step Apply(Step x, const Tile& tile, size_t i) {
    if (tile.factors) x = x * LoadFloats(tile.factors + i);
    const Step scales = OperandsOf(tile, tile.operands.scales, i);
    x = tile.scaling == Scaling::kDivide ? x / scales : x * scales;
    if (tile.operands.zero_points) x = x + OperandsOf(tile, tile.operands.zero_points, i);
    return Rounded(Out{}, x, tile.rounding);
  }
};

struct Dequantizing {
  static HWY_INLINE Step Apply(Step x, const Tile& tile, size_t i) {
    if (tile.operands.zero_points) x = x - OperandsOf(tile, tile.operands.zero_points, i);
    return tile.operands.scales ? x * OperandsOf(tile, tile.operands.scales, i) : x;
  }
};

template <bool kRound>
void PackScales(const Tile& tile) {
  const Floats zero = Splat(0.0F);
  for (size_t i = 0; i < static_cast<size_t>(tile.count); i += kStep) {
    const Step scales = Reader<Float32>().Read(tile.x + OffsetOf<32>(i));
    const Step offsets = tile.operands.zero_points ? OperandsOf(tile, tile.operands.zero_points, i)
                                                   : Step{zero, zero, zero, zero};
    StoreCodes<64>(PackScale<kRound>(scales.a, offsets.a), PackScale<kRound>(scales.b, offsets.b),
                   PackScale<kRound>(scales.c, offsets.c), PackScale<kRound>(scales.d, offsets.d),
                   {tile.y + OffsetOf<64>(i), tile.access.bypass_cache});
  }
}

TileFn PickQuantize(DType x, DType y) {
  return WithFormat(FloatInputFormats{}, x, [=]<class In>(In) {
    return WithFormat(QuantizedFormats{}, y, []<class Out>(Out) -> TileFn {
      return MapTile<In, Out, Rule::kEncode, Quantizing<Out>>;
    });
  });
}

TileFn PickDequantize(DType x, DType y) {
  return WithFormat(QuantizedFormats{}, x, [=]<class In>(In) {
    return WithFormat(FloatInputFormats{}, y, []<class Out>(Out) -> TileFn {
      return MapTile<In, Out, Rule::kCast, Dequantizing>;
    });
  });
}

TileFn PickPackScales(bool round_scale) {
  return round_scale ? PackScales<true> : PackScales<false>;
}

}  // namespace
}  // namespace quantd::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace quantd::cpu {

HWY_EXPORT(PickQuantize);
HWY_EXPORT(PickDequantize);
HWY_EXPORT(PickPackScales);

TileFn QuantizeTile(DType x, DType y) { return HWY_DYNAMIC_DISPATCH(PickQuantize)(x, y); }
TileFn DequantizeTile(DType x, DType y) { return HWY_DYNAMIC_DISPATCH(PickDequantize)(x, y); }
TileFn PackScalesTile(bool round_scale) {
  return HWY_DYNAMIC_DISPATCH(PickPackScales)(round_scale);
}

}  // namespace quantd::cpu
#endif
