#include "device/cpu/cell_products.h"

#include <algorithm>
#include <utility>

#include "base/math.h"
#include "device/cpu/prefetch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "device/cpu/cell_products.cc"
#include "hwy/foreach_target.h"
// Each pass over this file includes these again.
#include "device/cpu/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace quantd::cpu::HWY_NAMESPACE {
namespace {

constexpr auto kVector = static_cast<int64_t>(kLanes);
constexpr int64_t kCellBytes = 4;
constexpr int64_t kLineBytes = 64;
// Two sums for each of these rows leave four of sixteen registers for the operands.
constexpr int64_t kMostRows = 6;
// So many cells of that many rows of a stay in the L1 cache while b passes by.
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

template <class Cells, int64_t kRows>
HWY_INLINE void DotsOfTwoColumns(const CellProduct& p, const uint8_t* a, const uint8_t* b,
                                 int64_t depth, uint8_t* c) {
  const int64_t a_step = p.a_stride * kCellBytes;
  const uint8_t* next_b = b + p.b_stride * kCellBytes;
  Words sums[2 * kRows];
  HWY_UNROLL(12)
  for (Words& sum : sums) sum = Splat(0U);
  for (int64_t at = 0; at < depth * kCellBytes; at += kVector * kCellBytes) {
    const Words first = LoadBytes(kWords, b + at);
    const Words second = LoadBytes(kWords, next_b + at);
    HWY_UNROLL(6)
    for (int64_t r = 0; r < kRows; ++r) {
      const Words left = LoadBytes(kWords, a + r * a_step + at);
      sums[2 * r] = Cells::MultiplyAdd(left, first, sums[2 * r]);
      sums[2 * r + 1] = Cells::MultiplyAdd(left, second, sums[2 * r + 1]);
    }
  }
  HWY_UNROLL(12)
  for (int64_t i = 0; i < 2 * kRows; ++i)
    Cells::AddLanes(sums[i], c + (i / 2 * p.c_stride + i % 2) * kCellBytes);
}

template <class Cells>
void Dots(const CellProduct& given) {
  const CellProduct p = given;
  Fetcher fetcher(p.upcoming,
                  CeilDiv(p.depth, kDotDepth) * CeilDiv(p.rows, kMostRows) * (p.columns / 2));
  for (int64_t k = 0; k < p.depth; k += kDotDepth) {
    ForEachGroup(p.rows, [&]<int64_t kRows>(int64_t row) HWY_ATTR {
      for (int64_t column = 0; column < p.columns; column += 2) {
        fetcher.FetchShare();
        DotsOfTwoColumns<Cells, kRows>(p, p.a + (row * p.a_stride + k) * kCellBytes,
                                       p.b + (column * p.b_stride + k) * kCellBytes,
                                       std::min(kDotDepth, p.depth - k),
                                       p.c + (row * p.c_stride + column) * kCellBytes);
      }
    });
  }
}

template <class Cells, int64_t kRows>
HWY_INLINE void PanelOfTwoVectors(const CellProduct& p, const uint8_t* a, const uint8_t* b,
                                  uint8_t* c) {
  const auto place = [&](int64_t i) {
    return c + (i / 2 * p.c_stride + i % 2 * kVector) * kCellBytes;
  };
  Words sums[2 * kRows];
  HWY_UNROLL(12)
  for (int64_t i = 0; i < 2 * kRows; ++i) sums[i] = LoadBytes(kWords, place(i));
  const int64_t a_stride = p.a_stride;
  for (int64_t k = 0; k < p.depth; ++k, b += p.b_stride * kCellBytes) {
    const Words first = LoadBytes(kWords, b);
    const Words second = LoadBytes(kWords, b + kVector * kCellBytes);
    HWY_UNROLL(6)
    for (int64_t r = 0; r < kRows; ++r) {
      uint32_t cell = 0;
      std::memcpy(&cell, a + (r * a_stride + k) * kCellBytes, sizeof(cell));
      sums[2 * r] = Cells::MultiplyAdd(Splat(cell), first, sums[2 * r]);
      sums[2 * r + 1] = Cells::MultiplyAdd(Splat(cell), second, sums[2 * r + 1]);
    }
  }
  HWY_UNROLL(12)
  for (int64_t i = 0; i < 2 * kRows; ++i) StoreBytes(sums[i], place(i));
}

template <class Cells>
void Panels(const CellProduct& given) {
  const CellProduct p = given;
  Fetcher fetcher(p.upcoming, CeilDiv(p.rows, kMostRows) * (p.columns / (2 * kVector)));
  ForEachGroup(p.rows, [&]<int64_t kRows>(int64_t row) HWY_ATTR {
    for (int64_t column = 0; column < p.columns; column += 2 * kVector) {
      fetcher.FetchShare();
      PanelOfTwoVectors<Cells, kRows>(p, p.a + row * p.a_stride * kCellBytes,
                                      p.b + column * kCellBytes,
                                      p.c + (row * p.c_stride + column) * kCellBytes);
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

CellLoops PickFloatLoops() { return {Dots<FloatCells>, Panels<FloatCells>}; }
CellLoops PickIntegerLoops() { return {Dots<IntegerCells>, Panels<IntegerCells>}; }

Widening PickWidening(DType dtype) {
  if (BitsOf(dtype) == 4) return {WidenAlong<4>, WidenAcross<4>};
  return {WidenAlong<8>, WidenAcross<8>};
}

}  // namespace
}  // namespace quantd::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace quantd::cpu {

HWY_EXPORT(PickFloatLoops);
HWY_EXPORT(PickIntegerLoops);
HWY_EXPORT(PickWidening);

CellLoops FloatLoops() { return HWY_DYNAMIC_DISPATCH(PickFloatLoops)(); }
CellLoops IntegerLoops() { return HWY_DYNAMIC_DISPATCH(PickIntegerLoops)(); }
Widening WideningOf(DType dtype) { return HWY_DYNAMIC_DISPATCH(PickWidening)(dtype); }

}  // namespace quantd::cpu
#endif
