// What nvcc adds to C++, as far as the kernels use it. Each .cu file gets this first.
#pragma once

#include <cuda_runtime_api.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>

#include "tests/device/cuda/stand_in/block.h"

#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __shared__ thread_local  // One host thread runs a whole block.
// The standard headers spell GCC's attribute this way, and an empty attribute is valid.
#define __noinline__

using quantd::cuda_stand_in::blockDim;
using quantd::cuda_stand_in::blockIdx;
using quantd::cuda_stand_in::gridDim;
using quantd::cuda_stand_in::threadIdx;
using std::max;
using std::min;

// A GPU faults on a misaligned access, and these files are compiled to do the same.
template <class T>
struct alignas(2 * sizeof(T)) Vector2 {
  T x, y;
};
using ushort2 = Vector2<uint16_t>;
using uint2 = Vector2<uint32_t>;
using ulonglong2 = Vector2<uint64_t>;
using float2 = Vector2<float>;
struct alignas(16) uint4 {
  uint32_t x, y, z, w;
};

// ---- One thread

template <class T>
T __ldg(const T* from) {
  return *from;
}

inline void atomicAdd(unsigned long long* at, uint64_t value) { *at += value; }
inline void atomicMax(uint32_t* at, uint32_t value) { *at = max(*at, value); }

// Inlined, GCC 12 for Arm moves a negation into its operands, which changes the sign of a zero.
[[gnu::noinline]] inline float __fmaf_rn(float a, float b, float c) { return std::fma(a, b, c); }
inline float __frcp_rn(float x) { return 1 / x; }
inline float __saturatef(float x) { return x > 0 ? min(x, 1.0F) : 0; }

template <class Integer>
Integer Saturated(double x) {
  using Limits = std::numeric_limits<Integer>;
  return std::isnan(x) ? 0
                       : static_cast<Integer>(std::clamp<double>(x, Limits::min(), Limits::max()));
}
inline int32_t __float2int_rn(float x) { return Saturated<int32_t>(std::rint(x)); }
inline int32_t __float2int_rz(float x) { return Saturated<int32_t>(x); }
inline uint32_t __float2uint_rz(float x) { return Saturated<uint32_t>(x); }

inline int __ffs(uint32_t x) { return x == 0 ? 0 : std::countr_zero(x) + 1; }

inline uint64_t Funnel(uint32_t low, uint32_t high) { return uint64_t{high} << 32 | low; }
inline uint32_t __funnelshift_l(uint32_t low, uint32_t high, uint32_t shift) {
  return Funnel(low, high) << shift % 32 >> 32;
}
inline uint32_t __funnelshift_rc(uint32_t low, uint32_t high, uint32_t shift) {
  return Funnel(low, high) >> min(shift, 32U);
}
inline uint32_t __byte_perm(uint32_t low, uint32_t high, uint32_t selectors) {
  uint32_t word = 0;
  for (int i = 0; i < 4; ++i) {
    word |= (Funnel(low, high) >> 8 * (selectors >> 4 * i & 7) & 0xFF) << 8 * i;
  }
  return word;
}
inline uint32_t __vmins2(uint32_t a, uint32_t b) {
  const auto half = [&](int shift) -> uint16_t { return min<int16_t>(a >> shift, b >> shift); };
  return uint32_t{half(16)} << 16 | half(0);
}

// ---- Threads together. The mask is taken to be the whole warp.

using quantd::cuda_stand_in::FromEachLane;

inline void __syncthreads() { quantd::cuda_stand_in::AwaitBlock(); }

template <class T>
T __shfl_sync(uint32_t /*mask*/, T value, uint32_t lane, uint32_t width = 32) {
  return FromEachLane("shfl.idx", value)[threadIdx.x % 32 / width * width + lane % width];
}
template <class T>
T __shfl_xor_sync(uint32_t /*mask*/, T value, uint32_t bits) {
  return FromEachLane("shfl.bfly", value)[(threadIdx.x ^ bits) % 32];
}
template <class T>
T __shfl_down_sync(uint32_t /*mask*/, T value, uint32_t distance) {
  const auto values = FromEachLane("shfl.down", value);
  return threadIdx.x % 32 + distance < 32 ? values[threadIdx.x % 32 + distance] : value;
}

inline uint32_t __reduce_max_sync(uint32_t /*mask*/, uint32_t value) {
  return std::ranges::max(FromEachLane("redux.max", value));
}

inline uint32_t __ballot_sync(uint32_t /*mask*/, bool vote) {
  const auto votes = FromEachLane("vote", vote);
  uint32_t bits = 0;
  for (size_t lane = 0; lane < votes.size(); ++lane) bits |= uint32_t{votes[lane]} << lane;
  return bits;
}
inline bool __all_sync(uint32_t mask, bool vote) { return __ballot_sync(mask, vote) == mask; }
inline bool __any_sync(uint32_t mask, bool vote) { return __ballot_sync(mask, vote) != 0; }
