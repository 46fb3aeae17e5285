#include "device/cuda/chunk.cuh"
#include "tests/device/cuda/probes.h"

namespace quantd::test {
namespace {

constexpr uint32_t kBlockThreads = 256;

__device__ void Add(uint64_t* total, uint32_t count) {
  if (count > 0) atomicAdd(reinterpret_cast<unsigned long long*>(total), count);
}

__global__ void FillKernel(uint32_t* words, uint32_t first, uint32_t count) {
  const uint32_t i = cuda::ThreadIndex();
  if (i < count) words[i] = first + i;
}

__global__ void CompareKernel(const uint32_t* a, const uint32_t* b, uint32_t count,
                              uint64_t* different) {
  const uint32_t i = cuda::ThreadIndex();
  Add(different, i < count && a[i] != b[i]);
}

__global__ void DivideKernel(uint32_t first, uint32_t step, uint64_t* wrong) {
  const float scale = scalar::AsFloats(first + blockIdx.x * step);
  const cuda::QuickDivider divide(scale);
  uint32_t count = 0;
#pragma unroll 8
  for (uint32_t i = 0; i < (1U << 23) / kBlockThreads; ++i) {
    const float x = scalar::AsFloats(scalar::AsWords(1.0F) + i * kBlockThreads + threadIdx.x);
    count += divide(x) != x / scale;
  }
  Add(wrong, count);
}

constexpr uint32_t kOne = 1U << 23;  // As a significand.

// Modulo 2^32, of an odd number. Each step doubles the three bits that are right at first.
__device__ uint32_t InverseOf(uint32_t odd) {
  uint32_t inverse = odd;
  for (int step = 0; step < 4; ++step) inverse *= 2 - odd * inverse;
  return inverse;
}

// In significands, x / scale is near a tie if x * 2^shift = tie * scale + gap, for an odd `tie` of
// 25 bits and a small `gap`. It is then gap / scale half units away. A thread takes one scale.
__global__ void NearTiesKernel(Trials* trials) {
  constexpr int kLargestGap = 16;
  const uint32_t scale = kOne + cuda::ThreadIndex();
  const int twos = __ffs(scale) - 1;  // The gap has just as many.
  const uint32_t inverse = InverseOf(scale >> twos);
  const float divisor = static_cast<float>(scale) / kOne;
  const cuda::QuickDivider divide(divisor);
  uint32_t tried = 0;
  uint32_t wrong = 0;
  for (int shift = 24; shift <= 25; ++shift) {  // For quotients above 1, and below.
    const uint32_t period = 1U << (shift - twos);
    const int widest = kLargestGap >> twos;
    for (int odd = -widest; odd <= widest; ++odd) {
      if (odd % 2 == 0) continue;
      for (uint32_t tie = -odd * inverse % period; tie < 4 * kOne; tie += period) {
        const int64_t x = (int64_t{tie} * scale + odd * (1 << twos)) >> shift;
        if (tie < 2 * kOne || x < kOne || x >= 2 * kOne) continue;
        const float dividend = static_cast<float>(x) / kOne;
        ++tried;
        wrong += divide(dividend) != dividend / divisor;
      }
    }
  }
  Add(&trials->tried, tried);
  Add(&trials->wrong, wrong);
}

}  // namespace

cudaError_t FillCounting(void* words, uint32_t first, uint32_t count) {
  return cuda::Enqueue(FillKernel, count, kBlockThreads, 0, nullptr, static_cast<uint32_t*>(words),
                       first, count);
}

cudaError_t CountDifferences(const void* a, const void* b, uint32_t count, uint64_t* different) {
  return cuda::Enqueue(CompareKernel, count, kBlockThreads, 0, nullptr,
                       static_cast<const uint32_t*>(a), static_cast<const uint32_t*>(b), count,
                       different);
}

cudaError_t CountWrongQuotients(uint32_t first, uint32_t step, uint32_t count, uint64_t* wrong) {
  return cuda::Enqueue(DivideKernel, int64_t{count} * kBlockThreads, kBlockThreads, 0, nullptr,
                       first, step, wrong);
}

cudaError_t DivideNearTies(Trials* trials) {
  return cuda::Enqueue(NearTiesKernel, kOne, kBlockThreads, 0, nullptr, trials);
}

}  // namespace quantd::test
