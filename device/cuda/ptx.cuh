// The instructions that CUDA C++ has no function for. All inline assembly is here, so that the
// tests' stand-in for a GPU replaces this file alone.
#pragma once

#include <concepts>
#include <cstdint>

#include "device/cuda/element.cuh"
#include "device/cuda/fragments.h"

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 890
#define QUANTD_HAS_FLOAT8_INSTRUCTIONS 1
#endif

namespace quantd::cuda {

// NaN if either is.
QUANTD_DEVICE_FN float MaxOrNaN(float a, float b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

// ---- Conversions

QUANTD_DEVICE_FN float HalfToFloat(uint16_t code) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(code));
  return value;
}

// Rounds two values to 16 bits each. NaN becomes 0x7FFF.
template <class Format>
QUANTD_DEVICE_FN uint32_t RoundPair(float low, float high) {
  uint32_t pair;
  if constexpr (std::same_as<Format, Float16>) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  }
  return pair;
}

// Shifts two saturated integers into the bottom of `word`.
template <class Format>
QUANTD_DEVICE_FN uint32_t PushIntegers(uint32_t word, int32_t high, int32_t low) {
  if constexpr (Format::kSigned) {
    asm("cvt.pack.sat.s8.s32.b32 %0, %1, %2, %0;" : "+r"(word) : "r"(high), "r"(low));
  } else {
    asm("cvt.pack.sat.u8.s32.b32 %0, %1, %2, %0;" : "+r"(word) : "r"(high), "r"(low));
  }
  return word;
}

#ifdef QUANTD_HAS_FLOAT8_INSTRUCTIONS
QUANTD_DEVICE_FN uint32_t Float8E4M3PairToHalves(uint16_t pair) {
  uint32_t halves;
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(halves) : "h"(pair));
  return halves;
}

template <class Format>
QUANTD_DEVICE_FN uint32_t EncodeFloat8Pair(float low, float high) {
  uint16_t pair;
  if constexpr (std::same_as<Format, Float8E4M3>) {
    asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
  }
  return pair;
}
#endif

// ---- Shared memory

// What the launch asked for.
QUANTD_DEVICE_FN uint4* SharedMemory() {
  extern __shared__ uint4 memory[];
  return memory;
}

QUANTD_DEVICE_FN uint32_t SharedAddress(const void* pointer) {
  return __cvta_generic_to_shared(pointer);
}

QUANTD_DEVICE_FN void StartCopy(uint4* to_shared, const uint4* from) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(SharedAddress(to_shared)),
               "l"(from)
               : "memory");
}

// Copies four bytes, or zeros in their place.
QUANTD_DEVICE_FN void StartCopy(uint32_t* to_shared, const uint32_t* from, bool inside) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;" ::"r"(SharedAddress(to_shared)),
               "l"(from), "r"(inside ? 4 : 0)
               : "memory");
}

// Waits for this thread's own copies.
QUANTD_DEVICE_FN void AwaitCopies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

// ---- Tensor cores. The whole warp calls these.

// Each lane names one row of one 8 x 8 quarter of the tile.
QUANTD_DEVICE_FN Fragment LoadFragment(const uint4* row) {
  Fragment x;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(x.words[0]), "=r"(x.words[1]), "=r"(x.words[2]), "=r"(x.words[3])
               : "r"(SharedAddress(row)));
  return x;
}

template <class Format>
QUANTD_DEVICE_FN void MultiplyAdd(const Fragment& a, const Operand& b, Sums& sums) {
#define QUANTD_MMA(type)                                                     \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                 \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])           \
      : "r"(a.words[0]), "r"(a.words[1]), "r"(a.words[2]), "r"(a.words[3]), "r"(b[0]), "r"(b[1]))
  if constexpr (std::same_as<Format, Float16>) {
    QUANTD_MMA("f16");
  } else {
    QUANTD_MMA("bf16");
  }
#undef QUANTD_MMA
}

}  // namespace quantd::cuda
