// The loops that find each block's scale and spread it over the block.
#include <algorithm>
#include <cstring>

#include "device/cpu/prefetch.h"
#include "device/cpu/tile.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "device/cpu/block_tiles.cc"
#include "hwy/foreach_target.h"
// Each pass over this file includes these again.
#include "device/cpu/tables-inl.h"

HWY_BEFORE_NAMESPACE();
namespace quantd::cpu::HWY_NAMESPACE {
namespace {

constexpr auto kVector = static_cast<int64_t>(kLanes);
constexpr int64_t kAmaxPrefetchBytes = 4 * kKiB;

// For runs shorter than a vector, and values that do not go round. Each store takes the runs that
// start within it, and the next overwrites its last one.
void FillShortRuns(const float* values, int64_t run, int64_t count, float* tile) {
  const Words lane_runs = ToInt32(hn::Iota(kFloats, 0.5F) / Splat(static_cast<float>(run)));
  const auto indices = hn::IndicesFromVec(kFloats, lane_runs);
  const int64_t runs = kVector / run;
  for (int64_t i = 0; i < count; i += runs * run, values += runs)
    hn::StoreU(hn::TableLookupLanes(hn::LoadU(kFloats, values), indices), kFloats, tile + i);
}

void Fill(const float* values, int64_t size, int64_t first, int64_t first_run, int64_t run,
          int64_t count, float* tile) {
  if (run < kVector && CeilDiv(count, run) + kVector < size - first) {
    hn::StoreU(Splat(values[first]), kFloats, tile);
    return FillShortRuns(values + first + 1, run, count - first_run, tile + first_run);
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

  template <int64_t kVectors>
  HWY_INLINE Codes OfVectors(const uint8_t* x) const {
    if constexpr (kVectors > 1) {
      return Max(OfVectors<kVectors / 2>(x),
                 OfVectors<kVectors / 2>(x + kVectors / 2 * kCount * kSize));
    } else {
      Prefetch(x, prefetch_bytes);
      return Magnitudes(x, 0);
    }
  }

  // Raises the lanes of `largest` by the `count` codes at `x`.
  HWY_INLINE Codes Include(Codes largest, const uint8_t* x, int64_t count) const {
    if (HWY_UNLIKELY(count < kCount)) {
      if (end - x >= kCount * kSize) {
        return Max(largest, hn::IfThenElseZero(hn::FirstN(kCodes, count), Magnitudes(x, 0)));
      }
      uint8_t padded[kCount * kSize] = {};
      std::memcpy(padded, x, count * kSize);
      return Max(largest, Magnitudes(padded, 0));
    }
    // The last vector may overlap the one before it.
    Codes other = OfVectors<1>(x + (count - kCount) * kSize);
    int64_t i = 0;
    for (; i + 4 * kCount < count; i += 4 * kCount) {
      largest = Max(largest, OfVectors<2>(x + i * kSize));
      other = Max(other, OfVectors<2>(x + (i + 2 * kCount) * kSize));
    }
    for (; i + kCount < count; i += kCount) largest = Max(largest, OfVectors<1>(x + i * kSize));
    return Max(largest, other);
  }

  // Returns a vector in which each of kBlocks blocks of kVectors vectors has an equal share of the
  // lanes. Folding in pairs takes far fewer shuffles than reducing each block alone.
  template <int64_t kBlocks, int64_t kVectors>
  HWY_INLINE Codes Fold(const uint8_t* x) const {
    if constexpr (kBlocks == 1) {
      return OfVectors<kVectors>(x);
    } else {
      return FoldPair(Fold<kBlocks / 2, kVectors>(x),
                      Fold<kBlocks / 2, kVectors>(x + kBlocks / 2 * kVectors * sizeof(Codes)));
    }
  }

  static HWY_INLINE Codes FoldPair(Codes first, [[maybe_unused]] Codes second) {
#if HWY_TARGET == HWY_SCALAR
    return first;  // With one lane, nothing is ever folded.
#else
    const Words low = hn::BitCast(kWords, first);
    const Words high = hn::BitCast(kWords, second);
    return Max(hn::BitCast(kCodes, hn::ConcatEven(kWords, high, low)),
               hn::BitCast(kCodes, hn::ConcatOdd(kWords, high, low)));
#endif
  }

  // The amax of each of the kLanes blocks that have been folded.
  static HWY_INLINE Floats ValuesOf(Codes folded) {
#if HWY_TARGET == HWY_SCALAR
    Words codes = Splat(static_cast<uint32_t>(folded.raw));
#else
    Words codes = hn::BitCast(kWords, folded);
    if constexpr (kSize == 2) codes = Max(ShiftRight<16>(codes), codes & Splat(0xFFFFU));
#endif
    return Decode(In{}, codes);
  }

  // Writes the value of the largest lane of each of `count` vectors, and spoils those.
  static HWY_INLINE void Reduce(Codes* vectors, int64_t count, float* amax) {
    for (int64_t lanes = kVector; lanes > 1; lanes /= 2, count = (count + 1) / 2) {
      for (int64_t i = 0; i < count; i += 2)
        vectors[i / 2] = FoldPair(vectors[i], vectors[std::min(i + 1, count - 1)]);
    }
    for (int64_t i = 0; i < count; ++i)
      hn::StoreU(ValuesOf(vectors[i]), kFloats, amax + i * kVector);
  }

  const uint8_t* end;  // Nothing is read from here on.
  int64_t prefetch_bytes;
};

// The usual blocks are a few vectors wide, and need no loop across them. Does as many of those as
// fill whole vectors of `amax`, and returns how many that is.
template <class In, int64_t kVectors = std::min<int64_t>(128 / LargestCodes<In>::kCount, 16)>
int64_t AmaxOfNarrowBlocks(LargestCodes<In> codes, Matrix x, int64_t block, float* amax) {
  constexpr int64_t kBlock = kVectors * LargestCodes<In>::kCount;
  if (block != kBlock) {
    if constexpr (kBlock > int64_t{1} << kLeastShift && kVectors > 1)
      return AmaxOfNarrowBlocks<In, kVectors / 2>(codes, x, block, amax);
    return 0;
  }
  const int64_t blocks = x.columns / (kVector * kBlock) * kVector;
  for (int64_t row = 0; row < x.rows; ++row) {
    for (int64_t i = 0; i < blocks; i += kVector) {
      const uint8_t* first = x.bytes + (row * x.stride + i * kBlock) * codes.kSize;
      Words bits = AsWords(codes.ValuesOf(codes.template Fold<kVector, kVectors>(first)));
      if (row > 0) bits = Max(bits, AsWords(hn::LoadU(kFloats, amax + i)));
      hn::StoreU(AsFloats(bits), kFloats, amax + i);
    }
  }
  return blocks;
}

// Does the same for a row of blocks so short that a vector holds several. Each lane gets the amax
// of a block that would start there, and the real blocks' lanes are picked.
template <class In>
int64_t AmaxOfTinyBlocks(Matrix x, int64_t block, float* amax) {
  const int64_t at_once = kVector / block;
  const Words starts = ToInt32(hn::Iota(kFloats, 0) * Splat(static_cast<float>(block)));
  const auto picks = hn::IndicesFromVec(kWords, Min(starts, Splat(uint32_t{kLanes - 1})));
  int64_t done = 0;
  for (; (done + kVector) * block <= x.columns; done += at_once) {
    Words largest = Splat(0U);
    for (int64_t i = done * block; i < (done + 1) * block; ++i)
      largest = Max(largest, MagnitudeBits(LoadValues<In>(x.bytes, i)));
    hn::StoreU(AsFloats(hn::TableLookupLanes(largest, picks)), kFloats, amax + done);
  }
  return done - done % kVector;
}

// Calls visit(first column, values) for vectors that cover a row. The last may overlap the one
// before it, or repeat the row's last value.
template <class In, class Visitor>
HWY_INLINE void ForEachVector(const Matrix& x, int64_t row, const Visitor& visit) {
  constexpr int64_t kSize = In::kBits / 8;
  const int64_t columns = x.columns;
  const uint8_t* codes = x.bytes + row * x.stride * kSize;
  if (columns < kVector) {
    uint8_t padded[kVector * kSize];
    for (int64_t i = 0; i < kVector; ++i)
      std::memcpy(padded + i * kSize, codes + std::min(i, columns - 1) * kSize, kSize);
    return visit(0, LoadValues<In>(padded, 0));
  }
  const int64_t ahead = x.rows == 1 ? kAmaxPrefetchBytes : x.stride * kSize;
  for (int64_t i = 0; i < columns - kVector; i += kVector) {
    Prefetch(codes + i * kSize, ahead);
    visit(i, LoadValues<In>(codes, i));
  }
  visit(columns - kVector, LoadValues<In>(codes, columns - kVector));
}

template <class In>
void AmaxOfColumns(const Matrix& x, float* amax) {
  std::fill_n(amax, RoundUp(x.columns, kVector), 0.0F);
  for (int64_t row = 0; row < x.rows; ++row) {
    ForEachVector<In>(x, row, [amax](int64_t i, Floats values) HWY_ATTR {
      const Words so_far = AsWords(hn::LoadU(kFloats, amax + i));
      hn::StoreU(AsFloats(Max(so_far, MagnitudeBits(values))), kFloats, amax + i);
    });
  }
}

template <class In>
void Amax(const Matrix& given, int64_t block, float* amax) {
  if (block == 1) return AmaxOfColumns<In>(given, amax);
  using Largest = LargestCodes<In>;
  const Matrix x = given;
  const int64_t row_bytes = x.stride * Largest::kSize;
  const Largest codes = {
      .end = x.bytes + (x.rows - 1) * row_bytes + x.columns * Largest::kSize,
      .prefetch_bytes = x.rows == 1
                            ? kAmaxPrefetchBytes
                            : row_bytes * CeilDiv(kAmaxPrefetchBytes, x.columns * Largest::kSize)};
  const int64_t done = x.rows == 1 && block <= kVector / 2
                           ? AmaxOfTinyBlocks<In>(x, block, amax)
                           : AmaxOfNarrowBlocks<In>(codes, x, block, amax);
  amax += done;
  typename Largest::Codes largest[kTileMultiple];
  for (int64_t first = done * block; first < x.columns;
       first += kTileMultiple * block, amax += kTileMultiple) {
    const int64_t last = std::min(first + kTileMultiple * block, x.columns);
    int64_t count = 0;
    for (int64_t row = 0; row < x.rows; ++row) {
      count = 0;
      for (int64_t column = first; column < last; column += block, ++count) {
        largest[count] = codes.Include(row == 0 ? hn::Zero(Largest::kCodes) : largest[count],
                                       x.bytes + row * row_bytes + column * Largest::kSize,
                                       std::min(block, last - column));
      }
    }
    Largest::Reduce(largest, count, amax);
  }
}

// Turns a float's bits into an integer that orders as its value does, with NaN at both ends, and
// back.
HWY_INLINE auto Ordered(Floats x) {
  const auto bits = hn::BitCast(kInts, x);
  return bits ^ hn::BitCast(kInts, ShiftRight<1>(hn::BitCast(kWords, ShiftRight<31>(bits))));
}
HWY_INLINE Floats FromOrdered(hn::VFromD<decltype(kInts)> key) {
  return hn::BitCast(kFloats, Ordered(hn::BitCast(kFloats, key)));
}

template <class In>
void RangeOfColumns(const Matrix& x, float* low, float* high) {
  for (int64_t row = 0; row < x.rows; ++row) {
    ForEachVector<In>(x, row, [&](int64_t i, Floats values) HWY_ATTR {
      const auto key = Ordered(values);
      const auto so_far = [&](const float* ends) HWY_ATTR {
        return row == 0 ? key : Ordered(hn::LoadU(kFloats, ends + i));
      };
      hn::StoreU(FromOrdered(Min(key, so_far(low))), kFloats, low + i);
      hn::StoreU(FromOrdered(Max(key, so_far(high))), kFloats, high + i);
    });
  }
}

template <class In>
void Range(const Matrix& x, int64_t block, float* low, float* high) {
  if (block == 1) return RangeOfColumns<In>(x, low, high);
  for (int64_t first = 0; first < x.columns; first += block) {
    const Matrix part = {x.bytes + OffsetOf<In::kBits>(first), x.rows,
                         std::min(block, x.columns - first), x.stride};
    auto lowest = hn::Set(kInts, INT32_MAX);
    auto highest = hn::Set(kInts, INT32_MIN);
    for (int64_t row = 0; row < x.rows; ++row) {
      ForEachVector<In>(part, row, [&](int64_t /*i*/, Floats values) HWY_ATTR {
        lowest = Min(lowest, Ordered(values));
        highest = Max(highest, Ordered(values));
      });
    }
    *low++ = hn::GetLane(FromOrdered(hn::MinOfLanes(kInts, lowest)));
    *high++ = hn::GetLane(FromOrdered(hn::MaxOfLanes(kInts, highest)));
  }
}

template <class In>
float AmaxOfProducts(const uint8_t* x, const float* factors, int64_t count) {
  constexpr auto kCount = static_cast<int64_t>(kStep);
  if (count < kCount) {
    uint8_t padded_x[OffsetOf<In::kBits>(kStep)] = {};
    float padded_factors[kStep] = {};
    std::copy_n(x, OffsetOf<In::kBits>(count), padded_x);
    std::copy_n(factors, count, padded_factors);
    return AmaxOfProducts<In>(padded_x, padded_factors, kCount);
  }
  const Reader<In> reader = {};
  Words largest = Splat(0U);
  for (int64_t next = 0; next < count; next += kCount) {
    const int64_t i = std::min(next, count - kCount);  // The last step may overlap the one before.
    const auto [a, b, c, d] = reader.Read(x + OffsetOf<In::kBits>(i)) * LoadFloats(factors + i);
    largest = Max(largest, Max(Max(MagnitudeBits(a), MagnitudeBits(b)),
                               Max(MagnitudeBits(c), MagnitudeBits(d))));
  }
  return hn::GetLane(AsFloats(hn::MaxOfLanes(kWords, largest)));
}

template <class Scale>
HWY_INLINE Words ChooseVector(float* amax, ScaleRule rule) {
  if constexpr (std::is_same_v<Scale, Float8E8M0>) {
    const Words code = MxScaleCode(RaisedAmax(hn::LoadU(kFloats, amax), rule.floor), rule.limit);
    hn::StoreU(MxMultiplier(code), kFloats, amax);
    return code;
  } else {
    const Words code = BlockScaleCode<Scale>(hn::LoadU(kFloats, amax), rule.limit, rule.floor,
                                             rule.global_scale, rule.ceiling);
    hn::StoreU(Decode(Scale{}, code) / Splat(rule.global_scale), kFloats, amax);
    return code;
  }
}

template <class Scale>
void Choose(float* amax, size_t count, ScaleRule rule, uint8_t* codes) {
  std::fill(amax + count, amax + RoundUp(count, kStep), 0.0F);
  for (size_t i = 0; i < count; i += kStep) {
    StoreCodes<Scale::kBits>(ChooseVector<Scale>(amax + i, rule),
                             ChooseVector<Scale>(amax + i + kLanes, rule),
                             ChooseVector<Scale>(amax + i + 2 * kLanes, rule),
                             ChooseVector<Scale>(amax + i + 3 * kLanes, rule),
                             {codes + i * Scale::kBits / 8, /*bypass_cache=*/false});
  }
}

FillFn PickFill() { return Fill; }

AmaxFn PickAmax(DType x) {
  return WithFormat(FloatInputFormats{}, x, []<class In>(In) -> AmaxFn { return Amax<In>; });
}

RangeFn PickRange(DType x) {
  return WithFormat(FloatInputFormats{}, x, []<class In>(In) -> RangeFn { return Range<In>; });
}

ProductAmaxFn PickProductAmax(DType x) {
  return WithFormat(FloatInputFormats{}, x,
                    []<class In>(In) -> ProductAmaxFn { return AmaxOfProducts<In>; });
}

ScaleFn PickChoose(DType scale) {
  return WithFormat(FloatInputFormats{} + FormatList<Float8E8M0, Float8E4M3>{}, scale,
                    []<class Scale>(Scale) -> ScaleFn { return Choose<Scale>; });
}

}  // namespace
}  // namespace quantd::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace quantd::cpu {

HWY_EXPORT(PickFill);
HWY_EXPORT(PickAmax);
HWY_EXPORT(PickRange);
HWY_EXPORT(PickProductAmax);
HWY_EXPORT(PickChoose);

FillFn FillRuns() { return HWY_DYNAMIC_DISPATCH(PickFill)(); }
AmaxFn BlockAmax(DType x) { return HWY_DYNAMIC_DISPATCH(PickAmax)(x); }
RangeFn BlockRange(DType x) { return HWY_DYNAMIC_DISPATCH(PickRange)(x); }
ProductAmaxFn ProductAmax(DType x) { return HWY_DYNAMIC_DISPATCH(PickProductAmax)(x); }
ScaleFn ChooseScales(DType scale) { return HWY_DYNAMIC_DISPATCH(PickChoose)(scale); }

}  // namespace quantd::cpu
#endif
