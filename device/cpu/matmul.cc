#include "device/cpu/matmul.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "device/cpu/matmul.cc"
#include "hwy/foreach_target.h"
// Each pass over this file includes these again.
#include "device/cpu/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace quantd::cpu::HWY_NAMESPACE {
namespace {

#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
#define QUANTD_AVX512 1
#else
#define QUANTD_AVX512 0
#endif

constexpr int64_t kRows = kMatmulRowMultiple;
constexpr auto kVector = static_cast<int64_t>(kLanes);
// As many accumulators as leave registers for a row of b.
constexpr int64_t kWidestPanel = QUANTD_AVX512 || HWY_ARCH_ARM_A64 ? 5 : 3;

struct MultiplyAdd {
  static HWY_INLINE Floats Apply(Words a, Words b, Floats sum) {
    return hn::MulAdd(AsFloats(a), AsFloats(b), sum);
  }
};

// Computes kVectors vectors of each row of c. `b` and `c` point at their first column.
template <class Accumulate, int64_t kVectors>
void Panel(const uint8_t* a, const uint8_t* b, int64_t rows, int64_t depth, int64_t columns,
           float* c) {
  for (int64_t row = 0; row < rows; row += kRows) {
    Floats sums[kRows * kVectors];
    HWY_UNROLL(32)
    for (Floats& sum : sums) sum = Splat(0.0F);
    for (int64_t k = 0; k < depth; ++k) {
      Words right[kVectors];
      HWY_UNROLL(8)
      for (int64_t v = 0; v < kVectors; ++v)
        right[v] = LoadBytes(kWords, b + 4 * (k * columns + v * kVector));
      HWY_UNROLL(8)
      for (int64_t r = 0; r < kRows; ++r) {
        uint32_t cell = 0;
        std::memcpy(&cell, a + 4 * ((row + r) * depth + k), sizeof(cell));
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
void Matmul(const void* a, const void* b, int64_t rows, int64_t depth, int64_t columns, float* c) {
  // A row's last vector spills into the start of later rows, so those are computed afterwards: the
  // panels go from right to left. Their widths are even, since a narrow one is slow.
  for (int64_t left = CeilDiv(columns, kVector); left > 0;) {
    const int64_t vectors = CeilDiv(left, CeilDiv(left, kWidestPanel));
    left -= vectors;
    PanelOf<Accumulate>(vectors)(static_cast<const uint8_t*>(a),
                                 static_cast<const uint8_t*>(b) + 4 * left * kVector, rows, depth,
                                 columns, c + left * kVector);
  }
}

MatmulFn PickFloat32() { return Matmul<MultiplyAdd>; }

#if QUANTD_AVX512
// Highway 1.0 has no operation for this instruction, and no target that allows its intrinsic.
struct DotProduct {
  static HWY_INLINE Floats Apply(Words a, Words b, Floats sum) {
    asm("vdpbf16ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
    return sum;
  }
};

void PairRows(const float* matrix, int64_t rows, int64_t columns, void* cells) {
  for (int64_t row = 0; row < rows; row += 2) {
    const float* even = matrix + row * columns;
    for (int64_t i = 0; i < columns; i += kVector) {
      const Floats odd = row + 1 < rows ? hn::LoadU(kFloats, even + columns + i) : Splat(0.0F);
      const Words low = Cast<false>(BFloat16{}, hn::LoadU(kFloats, even + i));
      StoreBytes(low | ShiftLeft<16>(Cast<false>(BFloat16{}, odd)),
                 static_cast<uint8_t*>(cells) + 4 * (row / 2 * columns + i));
    }
  }
}

bool NoneBelow(const uint8_t* x, int64_t count, float least) {
  const hn::ScalableTag<uint16_t> halves;
  const auto one = hn::Set(halves, 1);
  // Subtracting one turns a zero into the greatest code.
  auto lowest = hn::Set(halves, 0xFFFF);
  for (int64_t i = 0; i < count; i += 2 * kVector) {
    lowest = Min(lowest, (LoadBytes(halves, x + 2 * i) & hn::Set(halves, 0x7FFF)) - one);
  }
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
#undef QUANTD_AVX512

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
