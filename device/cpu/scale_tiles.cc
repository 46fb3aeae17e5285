// The loops that apply scales.
#include "device/cpu/tile.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "device/cpu/scale_tiles.cc"
#include "hwy/foreach_target.h"
// Each pass over this file includes these again.
#include "device/cpu/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace quantd::cpu::HWY_NAMESPACE {
namespace {

template <class Out, Scaling kScaling>
struct QuantizeOp {
  static HWY_INLINE Words Apply(Floats x, Operands operands, size_t i) {
    const Floats scale = hn::LoadU(kFloats, operands.scales + i);
    Floats value = kScaling == Scaling::kDivide ? x / scale : x * scale;
    if (operands.zero_points) value = value + hn::LoadU(kFloats, operands.zero_points + i);
    if constexpr (std::is_same_v<Out, Float32>) {
      return AsWords(value);
    } else {
      return EncodeUnmasked(Out{}, value);
    }
  }
};

template <class Out>
struct DequantizeOp {
  static HWY_INLINE Words Apply(Floats x, Operands operands, size_t i) {
    if (operands.zero_points) x = x - hn::LoadU(kFloats, operands.zero_points + i);
    return Cast<false>(Out{}, x * hn::LoadU(kFloats, operands.scales + i));
  }
};

template <bool kRoundScale>
struct PackScalesOp {
  static HWY_INLINE WordPair Apply(Floats scale, Operands operands, size_t i) {
    const float* offsets = operands.zero_points;
    return PackScale<kRoundScale>(scale, offsets ? hn::LoadU(kFloats, offsets + i) : Splat(0.0F));
  }
};

TileFn PickQuantize(DType x, DType y, Scaling scaling) {
  return WithFormat(FloatInputFormats{}, x, [=]<class In>(In) {
    return WithFormat(QuantizedFormats{} + FormatList<Float32>{}, y, [=]<class Out>(Out) {
      return scaling == Scaling::kDivide ? MapTile<In, Out, QuantizeOp<Out, Scaling::kDivide>>
                                         : MapTile<In, Out, QuantizeOp<Out, Scaling::kMultiply>>;
    });
  });
}

TileFn PickDequantize(DType x, DType y) {
  return WithFormat(QuantizedFormats{}, x, [=]<class In>(In) {
    return WithFormat(FloatInputFormats{}, y,
                      []<class Out>(Out) -> TileFn { return MapTile<In, Out, DequantizeOp<Out>>; });
  });
}

TileFn PickPackScales(bool round_scale) {
  return round_scale ? MapTile<Float32, Int64, PackScalesOp<true>>
                     : MapTile<Float32, Int64, PackScalesOp<false>>;
}

}  // namespace
}  // namespace quantd::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace quantd::cpu {

HWY_EXPORT(PickQuantize);
HWY_EXPORT(PickDequantize);
HWY_EXPORT(PickPackScales);

TileFn QuantizeTile(DType x, DType y, Scaling scaling) {
  return HWY_DYNAMIC_DISPATCH(PickQuantize)(x, y, scaling);
}
TileFn DequantizeTile(DType x, DType y) { return HWY_DYNAMIC_DISPATCH(PickDequantize)(x, y); }
TileFn PackScalesTile(bool round_scale) {
  return HWY_DYNAMIC_DISPATCH(PickPackScales)(round_scale);
}

}  // namespace quantd::cpu
#endif
