// The loops that find each block's scale and spread it over the block.
#include <algorithm>

#include "device/cpu/tile.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "device/cpu/block_tiles.cc"
#include "hwy/foreach_target.h"
// Each pass over this file includes these again.
#include "device/cpu/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace quantd::cpu::HWY_NAMESPACE {
namespace {

constexpr auto kVector = static_cast<int64_t>(kLanes);

void Fill(const float* values, int64_t size, int64_t first, int64_t first_run, int64_t run,
          int64_t count, float* tile) {
  int64_t index = first;
  for (int64_t begin = 0, end = first_run; begin < count; begin = end, end += run) {
    // The last store of a run spills into the next run, which then overwrites it.
    const Floats value = Splat(values[index]);
    for (int64_t i = begin; i < std::min(end, count); i += kVector)
      hn::StoreU(value, kFloats, tile + i);
    if (++index == size) index = 0;
  }
}

// A float's code without its sign orders as its magnitude does, so nothing is decoded to find the
// largest, and 16-bit codes are compared twice as many at a time.
template <class In>
struct LargestCode {
  using Code = hwy::SignedFromSize<In::kBits / 8>;
  static constexpr hn::ScalableTag<Code> kCodes{};
  static constexpr auto kCount = static_cast<int64_t>(hn::MaxLanes(kCodes));
  static constexpr auto kSize = static_cast<int64_t>(sizeof(Code));

  static HWY_INLINE auto Magnitudes(const uint8_t* x) {
    return LoadBytes(kCodes, x) & hn::Set(kCodes, hwy::LimitsMax<Code>());
  }

  // Of the `count` codes at `x`, reading nothing at or past `end`.
  static HWY_INLINE uint32_t Of(const uint8_t* x, int64_t count, const uint8_t* end) {
    auto largest = hn::Zero(kCodes);
    if (count >= kCount) {
      largest = Magnitudes(x + (count - kCount) * kSize);
      for (int64_t i = 0; i + kCount < count; i += kCount)
        largest = Max(largest, Magnitudes(x + i * kSize));
    } else if (end - x >= kCount * kSize) {
      largest = hn::IfThenElseZero(hn::FirstN(kCodes, count), Magnitudes(x));
    } else {
      uint8_t padded[kCount * kSize] = {};
      std::memcpy(padded, x, count * kSize);
      largest = Magnitudes(padded);
    }
    return hn::GetLane(hn::MaxOfLanes(kCodes, largest));
  }
};

template <class In>
void Amax(const uint8_t* x, int64_t rows, int64_t columns, int64_t block, float* amax) {
  constexpr int64_t kSize = In::kBits / 8;
  const uint8_t* end = x + rows * columns * kSize;
  const int64_t blocks = CeilDiv(columns, block);
  // The array holds codes until all rows have been seen.
  std::fill_n(amax, RoundUp(blocks, kVector), 0.0F);
  for (; x != end; x += columns * kSize) {
    for (int64_t b = 0, column = 0; b < blocks; ++b, column += block) {
      uint32_t code = 0;
      std::memcpy(&code, amax + b, sizeof(code));
      code = std::max(
          code, LargestCode<In>::Of(x + column * kSize, std::min(block, columns - column), end));
      std::memcpy(amax + b, &code, sizeof(code));
    }
  }
  for (int64_t b = 0; b < blocks; b += kVector) {
    hn::StoreU(Decode(In{}, LoadBytes(kWords, amax + b)), kFloats, amax + b);
  }
}

template <class Scale>
HWY_INLINE Words ChooseVector(float* amax, float limit, [[maybe_unused]] float floor) {
  if constexpr (std::is_same_v<Scale, Float8E8M0>) {
    const Words code = MxScaleCode(hn::LoadU(kFloats, amax), limit);
    hn::StoreU(MxMultiplier(code), kFloats, amax);
    return code;
  } else {
    const Words code = BlockScaleCode<Scale>(hn::LoadU(kFloats, amax), limit, floor);
    hn::StoreU(Decode(Scale{}, code), kFloats, amax);
    return code;
  }
}

template <class Scale>
void Choose(float* amax, size_t count, float limit, float floor, uint8_t* codes) {
  std::fill(amax + count, amax + RoundUp(count, kStep), 0.0F);
  for (size_t i = 0; i < count; i += kStep) {
    StoreCodes<Scale::kBits>(ChooseVector<Scale>(amax + i, limit, floor),
                             ChooseVector<Scale>(amax + i + kLanes, limit, floor),
                             ChooseVector<Scale>(amax + i + 2 * kLanes, limit, floor),
                             ChooseVector<Scale>(amax + i + 3 * kLanes, limit, floor),
                             codes + i * Scale::kBits / 8);
  }
}

FillFn PickFill() { return Fill; }

AmaxFn PickAmax(DType x) {
  return WithFormat(FloatInputFormats{}, x, []<class In>(In) -> AmaxFn { return Amax<In>; });
}

ScaleFn PickChoose(DType scale) {
  return WithFormat(FloatInputFormats{} + FormatList<Float8E8M0>{}, scale,
                    []<class Scale>(Scale) -> ScaleFn { return Choose<Scale>; });
}

}  // namespace
}  // namespace quantd::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace quantd::cpu {

HWY_EXPORT(PickFill);
HWY_EXPORT(PickAmax);
HWY_EXPORT(PickChoose);

FillFn FillRuns() { return HWY_DYNAMIC_DISPATCH(PickFill)(); }
AmaxFn BlockAmax(DType x) { return HWY_DYNAMIC_DISPATCH(PickAmax)(x); }
ScaleFn ChooseScales(DType scale) { return HWY_DYNAMIC_DISPATCH(PickChoose)(scale); }

}  // namespace quantd::cpu
#endif
