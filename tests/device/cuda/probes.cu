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

}  // namespace quantd::test
