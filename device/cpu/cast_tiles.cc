// The loops that change a value's format.
#include "device/cpu/tile.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "device/cpu/cast_tiles.cc"
#include "hwy/foreach_target.h"
// Each pass over this file includes these again.
#include "device/cpu/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace quantd::cpu::HWY_NAMESPACE {
namespace {

template <class Out, bool kSaturate>
struct CastOp {
  static HWY_INLINE auto Apply(Floats x, Operands, size_t) { return Cast<kSaturate>(Out{}, x); }
};

template <Rounding kRounding>
struct RoundOp {
  static HWY_INLINE Words Apply(Floats x, Operands, size_t) {
    return AsWords(RoundToIntegral<kRounding>(x));
  }
};

template <class Ins, class Outs, bool kSaturate>
TileFn FindCast(DType x, DType y) {
  if (!Includes(Ins{}, x) || !Includes(Outs{}, y)) return nullptr;
  return WithFormat(Ins{}, x, [=]<class In>(In) {
    return WithFormat(Outs{}, y, []<class Out>(Out) -> TileFn {
      return MapTile<In, Out, CastOp<Out, kSaturate>>;
    });
  });
}

TileFn PickCast(DType x, DType y, bool saturate) {
  using Single = FormatList<Float32>;
  using Halves = FormatList<Float16, BFloat16>;
  using Eights = FormatList<Float8E4M3, Float8E5M2>;
  if (saturate) return FindCast<Single, CastTargetFormats, true>(x, y);
  for (const auto find :
       {FindCast<Single, CastTargetFormats, false>, FindCast<DecodableFormats, Single, false>,
        FindCast<Halves, Eights, false>, FindCast<decltype(Halves{} + Eights{}), Halves, false>}) {
    if (const TileFn tile = find(x, y)) return tile;
  }
  return nullptr;
}

TileFn PickRound(Rounding rounding) {
  switch (rounding) {
    case Rounding::kFloor:
      return MapTile<Float32, Float32, RoundOp<Rounding::kFloor>>;
    case Rounding::kCeil:
      return MapTile<Float32, Float32, RoundOp<Rounding::kCeil>>;
    case Rounding::kTruncate:
      return MapTile<Float32, Float32, RoundOp<Rounding::kTruncate>>;
    case Rounding::kNearest:
      break;
  }
  return MapTile<Float32, Float32, RoundOp<Rounding::kNearest>>;
}

}  // namespace
}  // namespace quantd::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace quantd::cpu {

HWY_EXPORT(PickCast);
HWY_EXPORT(PickRound);

TileFn CastTile(DType x, DType y, bool saturate) {
  return HWY_DYNAMIC_DISPATCH(PickCast)(x, y, saturate);
}
TileFn RoundTile(Rounding rounding) { return HWY_DYNAMIC_DISPATCH(PickRound)(rounding); }

}  // namespace quantd::cpu
#endif
