#include "device/cpu/cell_products.h"

#include <algorithm>
#include <utility>

#include "base/math.h"
#include "device/cpu/prefetch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "device/cpu/cell_products.cc"
#include "hwy/foreach_target.h"
// Each pass over this file includes these again.
#include "device/cpu/steps-inl.h"

HWY_BEFORE_NAMESPACE();
namespace quantd::cpu::HWY_NAMESPACE {
namespace {

constexpr auto kVector = static_cast<int64_t>(kLanes);
constexpr int64_t kCellBytes = 4;
constexpr int64_t kLineBytes = 64;
// So many cells of kMostRows rows of a stay in the L1 cache while b passes by.
constexpr int64_t kDotDepth = 512;

struct FloatCells {
  static HWY_INLINE Words MultiplyAdd(Words a, Words b, Words sum) {
    return AsWords(hn::MulAdd(AsFloats(a), AsFloats(b), AsFloats(sum)));
  }
  static HWY_INLINE void AddLanes(Words sums, uint8_t* total) {
    *reinterpret_cast<float*>(total) += hn::GetLane(hn::SumOfLanes(kFloats, AsFloats(sums)));
  }
};

struct IntegerCells {
  static HWY_INLINE Words MultiplyAdd(Words a, Words b, Words sum) {
#if QUANTD_AVX2_OR_LATER
    return sum + Words{QUANTD_X86(madd_epi16)(a.raw, b.raw)};
#else
    // GCC 16 makes a wrong vector loop of the same with signed shifts.
    const auto lower = [](Words x) HWY_ATTR {
      return (LowBits<Int16>(x) ^ Splat(0x8000U)) - Splat(0x8000U);
    };
    return sum + lower(a) * lower(b) + lower(ShiftRight<16>(a)) * lower(ShiftRight<16>(b));
#endif
  }
  static HWY_INLINE void AddLanes(Words sums, uint8_t* total) {
    *reinterpret_cast<uint32_t*>(total) += hn::GetLane(hn::SumOfLanes(kWords, sums));
  }
};

// A source gives a vector of b's cells from cell `i` on: along a row that runs in depth, or across
// the rows that make one row of cells.
template <class Kind>
struct Decoded {
  using Cells = Kind;
  static constexpr bool kDecodes = false;
  static constexpr bool kScales = false;
  static constexpr int64_t kCellBits = 32;
  static constexpr int64_t kColumnBits = 32;
  static constexpr int64_t kRowsPerCell = 1;

  HWY_INLINE Words Along(const uint8_t* row, int64_t i) const {
    return LoadBytes(kWords, row + i * kCellBytes);
  }
  HWY_INLINE Words Across(const uint8_t* row, int64_t /*stride*/, int64_t i) const {
    return Along(row, i);
  }
};

template <class Format>
struct Codes {
  using Cells = FloatCells;
  static constexpr bool kDecodes = true;
  static constexpr bool kScales = true;
  static constexpr int64_t kCellBits = Format::kBits;
  static constexpr int64_t kColumnBits = Format::kBits;
  static constexpr int64_t kRowsPerCell = 1;

  HWY_INLINE Words Along(const uint8_t* row, int64_t i) const {
    return AsWords(reader.Read(row, i));
  }
  HWY_INLINE Words Across(const uint8_t* row, int64_t /*stride*/, int64_t i) const {
    return Along(row, i);
  }

  const VectorReader<Format> reader = {};
};

template <IntegerFormat Format>
struct Codes<Format> {
  using Cells = IntegerCells;
  static constexpr bool kDecodes = true;
  static constexpr bool kScales = false;
  static constexpr int64_t kCellBits = 2 * Format::kBits;
  static constexpr int64_t kColumnBits = Format::kBits;
  static constexpr int64_t kRowsPerCell = 2;
  static constexpr int kSpare = 16 - Format::kBits;

  // From a code at the top of each half of a lane.
  static HWY_INLINE Words ExtendSigns(Words halves) {
#if HWY_TARGET == HWY_SCALAR
    const auto extended = [](uint32_t half) {
      return static_cast<uint16_t>(static_cast<int16_t>(half) >> kSpare);
    };
    return Splat(uint32_t{extended(halves.raw >> 16)} << 16 | extended(halves.raw));
#else
    return hn::BitCast(kWords, ShiftRight<kSpare>(hn::BitCast(hn::ScalableTag<int16_t>(), halves)));
#endif
  }

  HWY_INLINE Words Along(const uint8_t* row, int64_t i) const {
#if HWY_TARGET != HWY_SCALAR
    if constexpr (Format::kBits == 8) {
      const hn::ScalableTag<int16_t> halves;
      const hn::Rebind<int8_t, decltype(halves)> bytes;
      return hn::BitCast(kWords, hn::PromoteTo(halves, LoadBytes(bytes, row + 2 * i)));
    }
#endif
    const Words pairs = LoadCodes<kCellBits>(row, i);
    return ExtendSigns(ShiftLeft<kSpare>(pairs) | ShiftLeft<32 - kCellBits>(pairs));
  }

  HWY_INLINE Words Across(const uint8_t* row, int64_t stride, int64_t i) const {
    return ExtendSigns(ShiftLeft<kSpare>(LoadCodes<Format::kBits>(row, i)) |
                       ShiftLeft<16 + kSpare>(LoadCodes<Format::kBits>(row + stride, i)));
  }
};

// Asks for the upcoming memory in equal shares, so that it arrives while the processor computes.
class Fetcher {
 public:
  HWY_INLINE Fetcher(const Upcoming& upcoming, int64_t shares)
      : left_(upcoming),
        lines_(CeilDiv(upcoming.rows * CeilDiv(upcoming.row_bytes, kLineBytes), shares)) {}

  HWY_INLINE void FetchShare() {
    for (int64_t i = 0; i < lines_ && row_ < left_.rows; ++i) {
      Prefetch(left_.first, row_ * left_.stride + column_);
      column_ += kLineBytes;
      if (column_ < left_.row_bytes) continue;
      column_ = 0;
      ++row_;
    }
  }

 private:
  const Upcoming left_;
  const int64_t lines_;
  int64_t row_ = 0;
  int64_t column_ = 0;
};

// Calls run.operator()<kRows>(first row) for groups of rows whose sizes are as even as can be.
template <class Run>
HWY_INLINE void ForEachGroup(int64_t rows, const Run& run) {
  for (int64_t row = 0, groups = CeilDiv(rows, kMostRows); groups > 0; --groups) {
    const int64_t count = CeilDiv(rows - row, groups);
    [&]<int64_t... kBelow>(std::integer_sequence<int64_t, kBelow...>) HWY_ATTR {
      ((count == kBelow + 1 ? run.template operator()<kBelow + 1>(row) : void()), ...);
    }(std::make_integer_sequence<int64_t, kMostRows>());
    row += count;
  }
}

template <class Source, int64_t kRows>
HWY_INLINE void DotsOfTwoColumns(const CellProduct& p, const Source& source, int64_t row,
                                 int64_t column, int64_t begin, int64_t end) {
  using Cells = Source::Cells;
  const uint8_t* a = p.a + row * p.a_stride;
  const uint8_t* b[] = {p.b + column * p.b_stride, p.b + (column + 1) * p.b_stride};
  Words sums[2 * kRows];
  HWY_UNROLL(12)
  for (Words& sum : sums) sum = Splat(0U);
  for (int64_t block = begin; block < end; block += kCellMultiple) {
    Floats scales[2] = {};
    HWY_UNROLL(2)
    for (int64_t i = 0; i < 2; ++i) {
      if constexpr (Source::kDecodes)
        Prefetch(b[i], block * Source::kCellBits / 8 + 2 * p.b_stride);
      if constexpr (Source::kScales)
        scales[i] = Splat(p.scales[column + i][block >> p.scale_shift]);
    }
    const auto read = [&](int64_t i, int64_t k) HWY_ATTR {
      const Words cells =
          source.Along(b[i] + static_cast<size_t>(block) / 8 * Source::kCellBits, k);
      return Source::kScales ? AsWords(AsFloats(cells) * scales[i]) : cells;
    };
    const auto add = [&](int64_t k) HWY_ATTR __attribute__((always_inline)) {
      const Words first = read(0, k);
      const Words second = read(1, k);
      HWY_UNROLL(6)
      for (int64_t r = 0; r < kRows; ++r) {
        const Words left = LoadBytes(kWords, a + r * p.a_stride + (block + k) * kCellBytes);
        sums[2 * r] = Cells::MultiplyAdd(left, first, sums[2 * r]);
        sums[2 * r + 1] = Cells::MultiplyAdd(left, second, sums[2 * r + 1]);
      }
    };
    // With more rows, the compiler would hold several turns' products, and run out of registers.
    if constexpr (kRows <= 2) {
      HWY_UNROLL(4)
      for (int64_t k = 0; k < kCellMultiple; k += kVector) add(k);
    } else {
      HWY_UNROLL(1)
      for (int64_t k = 0; k < kCellMultiple; k += kVector) add(k);
    }
  }
  HWY_UNROLL(12)
  for (int64_t i = 0; i < 2 * kRows; ++i)
    Cells::AddLanes(sums[i], p.c + (row + i / 2) * p.c_stride + (column + i % 2) * kCellBytes);
}

template <class Source>
void Dots(const CellProduct& given) {
  const CellProduct p = given;
  const Source source = {};
  // Codes are read in the order of their memory.
  const int64_t step = Source::kDecodes ? p.depth : kDotDepth;
  Fetcher fetcher(p.upcoming,
                  CeilDiv(p.depth, step) * CeilDiv(p.rows, kMostRows) * (p.columns / 2));
  for (int64_t k = 0; k < p.depth; k += step) {
    ForEachGroup(p.rows, [&]<int64_t kRows>(int64_t row) HWY_ATTR {
      for (int64_t column = 0; column < p.columns; column += 2) {
        fetcher.FetchShare();
        DotsOfTwoColumns<Source, kRows>(p, source, row, column, k, std::min(k + step, p.depth));
      }
    });
  }
}

template <class Source, int64_t kRows>
HWY_INLINE void PanelOfTwoVectors(const CellProduct& p, const Source& source, int64_t row,
                                  int64_t column) {
  using Cells = Source::Cells;
  const auto place = [&](int64_t i) {
    return p.c + (row + i / 2) * p.c_stride + (column + i % 2 * kVector) * kCellBytes;
  };
  Words sums[2 * kRows];
  HWY_UNROLL(12)
  for (int64_t i = 0; i < 2 * kRows; ++i) sums[i] = LoadBytes(kWords, place(i));
  const uint8_t* a = p.a + row * p.a_stride;
  const uint8_t* b = p.b + static_cast<size_t>(column) * Source::kColumnBits / 8;
  for (int64_t k = 0; k < p.depth; ++k, b += Source::kRowsPerCell * p.b_stride) {
    const Words first = source.Across(b, p.b_stride, 0);
    const Words second = source.Across(b, p.b_stride, kVector);
    HWY_UNROLL(6)
    for (int64_t r = 0; r < kRows; ++r) {
      uint32_t cell = 0;
      std::memcpy(&cell, a + r * p.a_stride + k * kCellBytes, sizeof(cell));
      sums[2 * r] = Cells::MultiplyAdd(Splat(cell), first, sums[2 * r]);
      sums[2 * r + 1] = Cells::MultiplyAdd(Splat(cell), second, sums[2 * r + 1]);
    }
  }
  HWY_UNROLL(12)
  for (int64_t i = 0; i < 2 * kRows; ++i) StoreBytes(sums[i], place(i));
}

template <class Source>
void Panels(const CellProduct& given) {
  const CellProduct p = given;
  const Source source = {};
  Fetcher fetcher(p.upcoming, CeilDiv(p.rows, kMostRows) * (p.columns / (2 * kVector)));
  ForEachGroup(p.rows, [&]<int64_t kRows>(int64_t row) HWY_ATTR {
    for (int64_t column = 0; column < p.columns; column += 2 * kVector) {
      fetcher.FetchShare();
      PanelOfTwoVectors<Source, kRows>(p, source, row, column);
    }
  });
}

// The compiler turns the rest into vector loops.
template <int kBits>
HWY_INLINE int16_t ValueOf(uint8_t byte, int index) {
  const auto at_top = static_cast<int16_t>(byte << (16 - kBits - kBits * index));
  return static_cast<int16_t>(at_top >> (16 - kBits));
}

template <int kBits>
void WidenAlong(const uint8_t* HWY_RESTRICT codes, int64_t count, int16_t* HWY_RESTRICT cells) {
  constexpr int kPerByte = 8 / kBits;
  for (int64_t i = 0; i < count / kPerByte; ++i) {
    for (int j = 0; j < kPerByte; ++j) cells[kPerByte * i + j] = ValueOf<kBits>(codes[i], j);
  }
}

template <int kBits>
void WidenAcross(const uint8_t* first, const uint8_t* second, int64_t count,
                 int16_t* HWY_RESTRICT cells) {
  constexpr int kPerByte = 8 / kBits;
  for (int64_t i = 0; i < count / kPerByte; ++i) {
    for (int j = 0; j < kPerByte; ++j) {
      cells[2 * (kPerByte * i + j)] = ValueOf<kBits>(first[i], j);
      cells[2 * (kPerByte * i + j) + 1] = ValueOf<kBits>(second[i], j);
    }
  }
}

template <class Source>
constexpr CellLoops kLoops = {Dots<Source>, Panels<Source>};

CellLoops PickLoops(DType b) {
  if (b == DType::kFloat32) return kLoops<Decoded<FloatCells>>;
  if (b == DType::kInt16) return kLoops<Decoded<IntegerCells>>;
  return WithFormat(DirectFormats{}, b, []<class Format>(Format) { return kLoops<Codes<Format>>; });
}

Widening PickWidening(DType dtype) {
  if (BitsOf(dtype) == 4) return {WidenAlong<4>, WidenAcross<4>};
  return {WidenAlong<8>, WidenAcross<8>};
}

}  // namespace
}  // namespace quantd::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace quantd::cpu {

HWY_EXPORT(PickLoops);
HWY_EXPORT(PickWidening);

CellLoops LoopsFor(DType b) { return HWY_DYNAMIC_DISPATCH(PickLoops)(b); }
Widening WideningOf(DType dtype) { return HWY_DYNAMIC_DISPATCH(PickWidening)(dtype); }

}  // namespace quantd::cpu
#endif
