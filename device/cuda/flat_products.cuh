// FlatQuant's two products on the tensor cores. fragments.h explains how a warp computes its strip.
#pragma once

#include <array>

#include "device/cuda/chunk.cuh"
#include "device/cuda/fragments.h"
#include "device/cuda/ptx.cuh"

namespace quantd::cuda {

inline constexpr int kStripChunks = kStripColumns / kChunkElements;

// One step of a strip: 16 rows by four runs of eight positions.
using StepOperands = std::array<Operand, 4>;
using StepSums = std::array<Sums, 4>;

// A strip of right^T: two tiles for each step of x's columns, which is called a depth.
template <int kDepths>
using RightStrip = std::array<Fragment, 2 * kDepths>;

// Zeros from `depths` on.
template <int kDepths>
QUANTD_DEVICE_FN RightStrip<kDepths> LoadRightStrip(const Fragment* right, int depths,
                                                    uint32_t strip) {
  const uint32_t lane = threadIdx.x % kWarpThreads;
  return Generate<RightStrip<kDepths>>([&](int i) {
    return i / 2 < depths ? right[(i / 2 * depths + 2 * strip + i % 2) * kWarpThreads + lane]
                          : Fragment{};
  });
}

// One step of t = T(x @ right). Lane l gives chunk l / 16 of the step's row l % 16 in shared
// memory.
template <class Format, int kDepths>
QUANTD_DEVICE_FN StepOperands FirstProduct(const uint4* row, const RightStrip<kDepths>& right,
                                           int depths) {
  std::array<std::array<Sums, 2>, 2> sums = {};  // By half of the strip, then by half of the step.
#pragma unroll
  for (int depth = 0; depth < kDepths && depth < depths; ++depth) {
    const Fragment x = LoadFragment(row + 2 * depth);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      MultiplyAdd<Format>(right[2 * depth + half], {x.words[0], x.words[2]}, sums[half][0]);
      MultiplyAdd<Format>(right[2 * depth + half], {x.words[1], x.words[3]}, sums[half][1]);
    }
  }
  return Generate<StepOperands>([&](int run) {
    return Generate<Operand>([&](int rows) {
      const Sums& pairs = sums[run / 2][rows];
      return RoundPair<Format>(pairs[run % 2 * 2], pairs[run % 2 * 2 + 1]);
    });
  });
}

template <class Format>
QUANTD_DEVICE_FN void AddSecondProduct(const Fragment& left, const StepOperands& t, StepSums& u) {
#pragma unroll
  for (int run = 0; run < 4; ++run) MultiplyAdd<Format>(left, t[run], u[run]);
}

// This lane's chunk of row lane / 4 + 8 * half of the step.
QUANTD_DEVICE_FN Chunk ChunkOf(const StepSums& u, int half) {
  return Generate<Chunk>([&](int i) { return u[i / 2][2 * half + i % 2]; });
}

}  // namespace quantd::cuda
