#include "device/cpu/matmul.h"

#include <algorithm>

#include "base/math.h"
#include "device/cpu/prefetch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "device/cpu/matmul.cc"
#include "hwy/foreach_target.h"
// Each pass over this file includes these again.
#include "device/cpu/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace quantd::cpu::HWY_NAMESPACE {
namespace {

constexpr int64_t kRows = kMatmulRowMultiple;
constexpr auto kVector = static_cast<int64_t>(kLanes);
// As many accumulators as leave registers for a row of b.
constexpr int64_t kWidestPanel = QUANTD_AVX512 || HWY_ARCH_ARM_A64 ? 5 : 3;

struct MultiplyAdd {
  static HWY_INLINE Floats Apply(Words a, Words b, Floats sum) {
    return hn::MulAdd(AsFloats(a), AsFloats(b), sum);
  }
};

// Computes kVectors vectors of each row of c, from `column` on.
template <class Accumulate, int64_t kVectors>
void Panel(const Product& product, int64_t column) {
  const auto [a, all_b, rows, depth, columns, all_c, upcoming] = product;
  const uint8_t* b = all_b + 4 * column;
  float* c = all_c + column;
  for (int64_t row = 0; row < rows; row += kRows) {
    const uint8_t* a_rows[kRows];
    HWY_UNROLL(8)
    for (int64_t r = 0; r < kRows; ++r) a_rows[r] = a + 4 * std::min(row + r, rows - 1) * depth;
    Floats sums[kRows * kVectors];
    HWY_UNROLL(32)
    for (Floats& sum : sums) sum = Splat(0.0F);
    for (int64_t k = 0; k < depth; ++k) {
      Prefetch(upcoming, 4 * (row * depth + kRows * k));
      Words right[kVectors];
      HWY_UNROLL(8)
      for (int64_t v = 0; v < kVectors; ++v)
        right[v] = LoadBytes(kWords, b + 4 * (k * columns + v * kVector));
      HWY_UNROLL(8)
      for (int64_t r = 0; r < kRows; ++r) {
        uint32_t cell = 0;
        std::memcpy(&cell, a_rows[r] + 4 * k, sizeof(cell));
        const Words left = Splat(cell);
        HWY_UNROLL(8)
        for (int64_t v = 0; v < kVectors; ++v) {
          sums[r * kVectors + v] = Accumulate::Apply(left, right[v], sums[r * kVectors + v]);
        }
      }
    }
    HWY_UNROLL(32)
    for (int64_t i = 0; i < kRows * kVectors; ++i) {
      hn::StoreU(sums[i], kFloats, c + (row + i / kVectors) * columns + i % kVectors * kVector);
    }
  }
}

template <class Accumulate, int64_t kVectors = kWidestPanel>
auto PanelOf(int64_t vectors) {
  if constexpr (kVectors > 1) {
    if (vectors < kVectors) return PanelOf<Accumulate, kVectors - 1>(vectors);
  }
  return Panel<Accumulate, kVectors>;
}

template <class Accumulate>
void Matmul(const Product& product) {
  // A row's last vector spills into the start of later rows, so those are computed afterwards: the
  // panels go from right to left. Their widths are even, since a narrow one is slow.
  for (int64_t left = CeilDiv(product.columns, kVector); left > 0;) {
    const int64_t vectors = CeilDiv(left, CeilDiv(left, kWidestPanel));
    left -= vectors;
    PanelOf<Accumulate>(vectors)(product, left * kVector);
  }
}

MatmulFn PickFloat32() { return Matmul<MultiplyAdd>; }

#if QUANTD_AVX512
// Highway 1.0 has no operation for the bfloat16 instructions, and no target that allows their
// intrinsics.
struct DotProduct {
  static HWY_INLINE Floats Apply(Words a, Words b, Floats sum) {
    asm("vdpbf16ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
    return sum;
  }
};

void PairRows(const float* matrix, int64_t rows, int64_t columns, void* cells) {
  // Takes lane i of each half to cell i.
  const Words in_turn = hn::Iota(kWords, 0) | ShiftLeft<16>(hn::Iota(kWords, kLanes));
  for (int64_t row = 0; row < rows; row += 2) {
    const float* even = matrix + row * columns;
    for (int64_t i = 0; i < columns; i += kVector) {
      const Floats low = hn::LoadU(kFloats, even + i);
      const Floats high = row + 1 < rows ? hn::LoadU(kFloats, even + columns + i) : Splat(0.0F);
      Words halves;
      asm("vcvtne2ps2bf16 %2, %1, %0" : "=v"(halves.raw) : "v"(high.raw), "v"(low.raw));
      StoreBytes(Words{_mm512_permutexvar_epi16(in_turn.raw, halves.raw)},
                 static_cast<uint8_t*>(cells) + 4 * (row / 2 * columns + i));
    }
  }
}

bool NoneBelow(const uint8_t* x, int64_t count, float least) {
  const hn::ScalableTag<uint16_t> halves;
  const auto one = hn::Set(halves, 1);
  // Subtracting one turns a zero into the greatest code.
  auto lowest = hn::Set(halves, 0xFFFF);
  const auto unsigned_part = hn::Set(halves, 0x7FFF);
  int64_t i = 0;
  for (; i + 2 * kVector <= count; i += 2 * kVector)
    lowest = Min(lowest, (LoadBytes(halves, x + 2 * i) & unsigned_part) - one);
  const hn::Vec512<uint16_t> rest = {
      _mm512_maskz_loadu_epi16(hn::FirstN(halves, count - i).raw, x + 2 * i)};
  lowest = Min(lowest, (rest & unsigned_part) - one);
  return hn::GetLane(hn::MinOfLanes(halves, lowest)) >= hn::GetLane(AsWords(Splat(least))) >> 16;
}
#endif

bool PickBFloat16([[maybe_unused]] BFloat16Matmul* found) {
#if QUANTD_AVX512
  *found = {Matmul<DotProduct>, PairRows, NoneBelow};
  return __builtin_cpu_supports("avx512bf16");
#else
  return false;
#endif
}

}  // namespace
}  // namespace quantd::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace quantd::cpu {

HWY_EXPORT(PickFloat32);
HWY_EXPORT(PickBFloat16);

MatmulFn Float32Matmul() { return HWY_DYNAMIC_DISPATCH(PickFloat32)(); }

std::optional<BFloat16Matmul> FindBFloat16Matmul() {
  BFloat16Matmul found = {};
  if (!HWY_DYNAMIC_DISPATCH(PickBFloat16)(&found)) return std::nullopt;
  return found;
}

}  // namespace quantd::cpu
#endif
