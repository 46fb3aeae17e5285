// The codec on one value at a time, for host code and for CUDA threads.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "tensor/formats.h"

#ifdef __CUDACC__
#define QUANTD_SCALAR_FN __host__ __device__ __forceinline__
#else
#define QUANTD_SCALAR_FN inline
#endif

namespace quantd::scalar {

// The lane operations that codec-inl.h lists, on a single lane.
using Floats = float;
using Words = uint32_t;

QUANTD_SCALAR_FN Floats Splat(float value) { return value; }
QUANTD_SCALAR_FN Words Splat(uint32_t value) { return value; }

QUANTD_SCALAR_FN Words AsWords(Floats x) {
  Words bits = 0;
  std::memcpy(&bits, &x, sizeof(bits));
  return bits;
}

QUANTD_SCALAR_FN Floats AsFloats(Words bits) {
  Floats x = 0;
  std::memcpy(&x, &bits, sizeof(x));
  return x;
}

template <int kCount>
QUANTD_SCALAR_FN Words ShiftLeft(Words x) {
  return x << kCount;
}

template <int kCount>
QUANTD_SCALAR_FN Words ShiftRight(Words x) {
  return x >> kCount;
}

template <class T>
QUANTD_SCALAR_FN T Min(T a, T b) {
  return b < a ? b : a;
}

template <class T>
QUANTD_SCALAR_FN T Max(T a, T b) {
  return a < b ? b : a;
}

template <class T>
QUANTD_SCALAR_FN T Select(bool condition, T yes, T no) {
  return condition ? yes : no;
}

QUANTD_SCALAR_FN bool Less(Floats a, Floats b) { return a < b; }
QUANTD_SCALAR_FN bool Less(Words a, Words b) {
  return static_cast<int32_t>(a) < static_cast<int32_t>(b);
}
QUANTD_SCALAR_FN bool IsNumber(Floats x) { return x == x; }  // NOLINT(misc-redundant-expression)

QUANTD_SCALAR_FN Floats FromInt32(Words x) { return static_cast<float>(static_cast<int32_t>(x)); }
QUANTD_SCALAR_FN Words ToInt32(Floats x) { return static_cast<Words>(static_cast<int32_t>(x)); }

#define QUANTD_LANE_FN QUANTD_SCALAR_FN
#include "tensor/codec-inl.h"
#undef QUANTD_LANE_FN

// Returns element `index` of an array of codes of up to 32 bits, which need not be aligned.
template <uint32_t kBits>
QUANTD_SCALAR_FN Words CodeAt(const uint8_t* codes, size_t index) {
  if constexpr (kBits == 4) {
    return (codes[index / 2] >> (index % 2 * 4)) & 0xFU;
  } else {
    Words code = 0;
    std::memcpy(&code, codes + index * (kBits / 8), kBits / 8);
    return code;
  }
}

}  // namespace quantd::scalar
