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

// MX blocks are so short that Fill's bookkeeping would cost more than its stores.
void FillMxBlocks(const float* values, int64_t count, float* tile) {
  for (const float* end = tile + count; tile < end; tile += MxGrid::kBlock) {
    const Floats value = Splat(*values++);
    HWY_UNROLL(8)
    for (int64_t i = 0; i < MxGrid::kBlock; i += kVector) hn::StoreU(value, kFloats, tile + i);
  }
}

void Fill(const float* values, int64_t size, int64_t first, int64_t first_run, int64_t run,
          int64_t count, float* tile) {
  if (run == MxGrid::kBlock && first_run == run && count <= (size - first) * run) {
    return FillMxBlocks(values + first, count, tile);
  }
  int64_t index = first;
  for (int64_t begin = 0, end = first_run; begin < count; begin = end, end += run) {
    // The last stores of a run spill into the next run, which then overwrites them.
    const Floats value = Splat(values[index]);
    const int64_t stop = std::min(end, count);
    for (int64_t i = begin; i < stop; i += 2 * kVector) {
      hn::StoreU(value, kFloats, tile + i);
      hn::StoreU(value, kFloats, tile + i + kVector);
    }
    if (++index == size) index = 0;
  }
}

// A float's code without its sign orders as its magnitude does, so nothing is decoded to find the
// largest, and 16-bit codes are compared twice as many at a time.
template <class In>
struct LargestCodes {
  using Code = hwy::SignedFromSize<In::kBits / 8>;
  static constexpr hn::ScalableTag<Code> kCodes{};
  using Codes = hn::VFromD<decltype(kCodes)>;
  static constexpr auto kCount = static_cast<int64_t>(hn::MaxLanes(kCodes));
  static constexpr auto kSize = static_cast<int64_t>(sizeof(Code));

  static HWY_INLINE Codes Magnitudes(const uint8_t* x, int64_t i) {
    return LoadBytes(kCodes, x + i * kSize) & hn::Set(kCodes, hwy::LimitsMax<Code>());
  }

  // Raises the lanes of `largest` by the `count` codes at `x`, reading nothing at or past `end`.
  static HWY_INLINE Codes Include(Codes largest, const uint8_t* x, int64_t count,
                                  const uint8_t* end) {
    if (HWY_UNLIKELY(count < kCount)) {
      if (end - x >= kCount * kSize) {
        return Max(largest, hn::IfThenElseZero(hn::FirstN(kCodes, count), Magnitudes(x, 0)));
      }
      uint8_t padded[kCount * kSize] = {};
      std::memcpy(padded, x, count * kSize);
      return Max(largest, Magnitudes(padded, 0));
    }
    // The last vector may overlap the one before it.
    Codes other = Magnitudes(x, count - kCount);
    int64_t i = 0;
    for (; i + 2 * kCount < count; i += 2 * kCount) {
      largest = Max(largest, Magnitudes(x, i));
      other = Max(other, Magnitudes(x, i + kCount));
    }
    if (i + kCount < count) largest = Max(largest, Magnitudes(x, i));
    return Max(largest, other);
  }

  // Writes the value of the largest lane of each of `count` vectors, and spoils those. Folding them
  // in pairs takes far fewer shuffles than reducing each alone.
  static HWY_INLINE void Reduce(Codes* vectors, int64_t count, float* amax) {
#if HWY_TARGET == HWY_SCALAR
    for (int64_t i = 0; i < count; ++i)
      amax[i] = Decode(In{}, Splat(static_cast<uint32_t>(vectors[i].raw))).raw;
#else
    for (int64_t lanes = kVector; lanes > 1; lanes /= 2, count = (count + 1) / 2) {
      for (int64_t i = 0; i < count; i += 2) {
        const Words low = hn::BitCast(kWords, vectors[i]);
        const Words high = hn::BitCast(kWords, vectors[std::min(i + 1, count - 1)]);
        vectors[i / 2] = Max(hn::BitCast(kCodes, hn::ConcatEven(kWords, high, low)),
                             hn::BitCast(kCodes, hn::ConcatOdd(kWords, high, low)));
      }
    }
    for (int64_t i = 0; i < count; ++i) {
      Words codes = hn::BitCast(kWords, vectors[i]);
      if constexpr (kSize == 2) codes = Max(ShiftRight<16>(codes), codes & Splat(0xFFFFU));
      hn::StoreU(Decode(In{}, codes), kFloats, amax + i * kVector);
    }
#endif
  }
};

template <class In>
void Amax(const uint8_t* x, int64_t rows, int64_t columns, int64_t block, float* amax) {
  using Largest = LargestCodes<In>;
  const int64_t row_bytes = columns * Largest::kSize;
  const uint8_t* end = x + rows * row_bytes;
  typename Largest::Codes largest[kTileMultiple];
  for (int64_t first = 0; first < columns; first += kTileMultiple * block, amax += kTileMultiple) {
    const int64_t last = std::min(first + kTileMultiple * block, columns);
    int64_t count = 0;
    for (const uint8_t* row = x; row != end; row += row_bytes) {
      count = 0;
      for (int64_t column = first; column < last; column += block, ++count) {
        largest[count] =
            Largest::Include(row == x ? hn::Zero(Largest::kCodes) : largest[count],
                             row + column * Largest::kSize, std::min(block, last - column), end);
      }
    }
    Largest::Reduce(largest, count, amax);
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
