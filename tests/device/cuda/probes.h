// Kernels that let tests go through more inputs than the host could.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

namespace quantd::test {

// Writes first, first + 1, ... to `count` words.
cudaError_t FillCounting(void* words, uint32_t first, uint32_t count);

// Adds to `*different` how many of `count` words differ.
cudaError_t CountDifferences(const void* a, const void* b, uint32_t count, uint64_t* different);

// For each of `count` scales, whose bits go up by `step` from `first`, divides every float32 in
// [1, 2) with QuickDivider, and adds to `*wrong` how many results are not the true quotient.
cudaError_t CountWrongQuotients(uint32_t first, uint32_t step, uint32_t count, uint64_t* wrong);

struct Trials {
  uint64_t tried;
  uint64_t wrong;
};

// Divides with QuickDivider each pair in [1, 2) whose quotient is within 2^-21 of a unit in the
// last place from a tie, and some that are up to twice as far.
cudaError_t DivideNearTies(Trials* trials);

}  // namespace quantd::test
