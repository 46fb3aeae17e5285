// FlatQuant on the tensor cores. fragments.h explains how a warp computes its strip.
#include <algorithm>
#include <array>

#include "device/cuda/kernels.h"
#include "device/cuda/tile.cuh"

namespace quantd::cuda {
namespace {

constexpr int kStripChunks = kStripColumns / kChunkElements;

// One step of a strip: 16 rows by four runs of eight positions.
using StepOperands = std::array<Operand, 4>;
using StepSums = std::array<Sums, 4>;

// One step of t = T(x @ right). `right_at(depth, half)` gives a tile of right^T, and `x_at(depth)`
// a tile of x, each for one step of x's columns.
template <class Format, class RightAt, class XAt>
QUANTD_DEVICE_FN StepOperands FirstProduct(int depths, const RightAt& right_at, const XAt& x_at) {
  std::array<std::array<Sums, 2>, 2> sums = {};  // By half of the strip, then by half of the step.
#pragma unroll
  for (int depth = 0; depth < depths; ++depth) {
    const Fragment x = x_at(depth);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const Fragment right = right_at(depth, half);
      MultiplyAdd<Format>(right, {x.words[0], x.words[2]}, sums[half][0]);
      MultiplyAdd<Format>(right, {x.words[1], x.words[3]}, sums[half][1]);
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

// ---- The fused kernel

template <int kSteps, int kStrips>
struct FusedMemory {
  Fragment left[kSteps][kSteps][kWarpThreads];
  // The token at hand and the next. The spare chunk puts neighbouring rows in different banks.
  uint4 x[2][kSteps * kStep][kStrips * kStripChunks + 1];
};

// Where a lane's chunks lie in a token: in one column, every eight rows. The distance is a constant
// so that it costs no registers.
template <int kStrips>
struct Comb {
  static constexpr int kPitch = 8 * kStrips * kStripChunks;

  QUANTD_DEVICE_FN Comb(uint32_t rows, uint32_t row, uint32_t column)
      : first(row * kStrips * kStripChunks + column), count((rows + 7 - row) / 8) {}

  uint32_t first;
  int count;
};

template <size_t kCount, int kStrips>
QUANTD_DEVICE_FN void StoreInt4(const std::array<Chunk, kCount>& u, Comb<kStrips> comb,
                                float clip_ratio, uint32_t* y, uint32_t* scale) {
  const float amax = AmaxAcrossWarps(Amax(AmaxOfEach(u)));
  const uint32_t code = scalar::FlatQuantScaleCode(amax, clip_ratio);
  if (threadIdx.x == 0) *scale = code;
  y += comb.first;
  WithBlockDivider(amax, scalar::AsFloats(code), [&](const auto& divide) {
#pragma unroll
    for (int k = 0; k < static_cast<int>(kCount); ++k) {
      const uint32_t word = EncodeChunk(Int4{}, divide(u[k]))[0];
      if (k < comb.count) y[k * comb.kPitch] = word;
    }
  });
}

// A row of a strip is one MX block.
template <size_t kCount, int kStrips>
QUANTD_DEVICE_FN void StoreMx(const std::array<Chunk, kCount>& u, Comb<kStrips> comb, float limit,
                              uint32_t* y, uint8_t* scales) {
  static_assert(kStripChunks == kMxLanes);
  constexpr int kEnd = kCount;
  y += comb.first;
  scales += comb.first / kMxLanes;
#pragma unroll
  for (int first = 0; first < kEnd; first += kTileChunks) {
    Tile tile = Generate<Tile>([&](int k) {
      if (first + k >= kEnd) return Chunk{};
      return DecodeChunk(BFloat16{}, CastChunk(BFloat16{}, u[first + k]), nullptr);
    });
    const uint32_t code = ScaleMxTile(tile, limit);
    const int own = first + threadIdx.x % kMxLanes;
    if (own < comb.count) scales[own * comb.kPitch / kMxLanes] = code;
#pragma unroll
    for (int k = first; k < first + int{kTileChunks} && k < kEnd; ++k) {
      const uint32_t word = EncodeChunk(Float4E2M1{}, tile[k - first])[0];
      if (k < comb.count) y[k * comb.kPitch] = word;
    }
  }
}

// A thread block stays for many tokens, with `right` in its registers and `left` in shared memory.
// Each warp keeps its strip of u in registers until the token's scale is known.
template <class Format, int kSteps, int kStrips, bool kMx>
__global__ __launch_bounds__(kStrips* kWarpThreads,
                             8 / kStrips) void FusedKernel(const FlatOperands a,
                                                           const ScaleRule rule) {
  constexpr int kDepths = kStrips * kStripColumns / kStep;
  constexpr int kRowChunks = kStrips * kStripChunks;
  uint4* const shared = SharedMemory();
  auto& memory = *reinterpret_cast<FusedMemory<kSteps, kStrips>*>(shared);
  const uint32_t lane = threadIdx.x % kWarpThreads;
  const uint32_t strip = threadIdx.x / kWarpThreads;
  const size_t token_chunks = a.rows * kRowChunks;

  const auto staged = [&](int stage, int k) {
    return &memory.x[stage][threadIdx.x / kRowChunks + 8 * k][threadIdx.x % kRowChunks];
  };
  const Comb<kStrips> reads(a.rows, threadIdx.x / kRowChunks, threadIdx.x % kRowChunks);
  const auto start_token = [&](uint32_t token, int stage) {
    const uint4* x = reinterpret_cast<const uint4*>(a.x.data) + token * token_chunks + reads.first;
#pragma unroll
    for (int k = 0; k < 2 * kSteps; ++k) {
      if (k < reads.count) StartCopy(staged(stage, k), x + k * reads.kPitch);
    }
  };

  start_token(blockIdx.x, 0);
  for (int k = reads.count; k < 2 * kSteps; ++k) *staged(0, k) = *staged(1, k) = {};
  for (uint32_t i = threadIdx.x; i < sizeof(memory.left) / sizeof(uint4); i += blockDim.x) {
    StartCopy(shared + i, reinterpret_cast<const uint4*>(a.left) + i);
  }
  const auto right = Generate<std::array<Fragment, 2 * kDepths>>(
      [&](int i) { return a.right[(i / 2 * kDepths + 2 * strip + i % 2) * kWarpThreads + lane]; });

  int stage = 0;
  for (uint32_t token = blockIdx.x; token < a.tokens; token += gridDim.x, stage ^= 1) {
    AwaitCopies();
    __syncthreads();
    if (token + gridDim.x < a.tokens) start_token(token + gridDim.x, stage ^ 1);

    std::array<StepSums, kSteps> sums = {};
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      const uint4* row = memory.x[stage][step * kStep + lane % 16] + lane / 16;
      const StepOperands t = FirstProduct<Format>(
          kDepths, [&](int depth, int half) { return right[2 * depth + half]; },
          [&](int depth) { return LoadFragment(row + 2 * depth); });
#pragma unroll
      for (int to = 0; to < kSteps; ++to) {
        AddSecondProduct<Format>(memory.left[step][to][lane], t, sums[to]);
      }
    }

    const auto u =
        Generate<std::array<Chunk, 2 * kSteps>>([&](int k) { return ChunkOf(sums[k / 2], k % 2); });
    const Comb<kStrips> writes(a.rows, lane / 4, strip * kStripChunks + lane % 4);
    uint32_t* y = reinterpret_cast<uint32_t*>(a.y.data) + token * token_chunks;
    if constexpr (!kMx) {
      StoreInt4(u, writes, rule.parameter, y, reinterpret_cast<uint32_t*>(a.scales.data) + token);
    } else {
      StoreMx(u, writes, rule.parameter, y, a.scales.data + token * token_chunks / kStripChunks);
    }
  }
}

template <class Format, size_t kIndex = 0>
cudaError_t EnqueueFused(const FlatOperands& operands, ScaleRule rule, cudaStream_t stream) {
  constexpr FlatTiling kTiling = kFusedTilings[kIndex];
  if constexpr (kIndex + 1 < kFusedTilings.size()) {
    if (operands.tiling != kTiling) return EnqueueFused<Format, kIndex + 1>(operands, rule, stream);
  }
  constexpr int kThreads = kTiling.strips * kWarpThreads;
  constexpr int kBytes = sizeof(FusedMemory<kTiling.steps, kTiling.strips>);
  const auto kernel = rule.kind == ScaleRule::Kind::kMx
                          ? FusedKernel<Format, kTiling.steps, kTiling.strips, true>
                          : FusedKernel<Format, kTiling.steps, kTiling.strips, false>;
  int device = 0;
  int processors = 0;
  int blocks_each = 0;
  QUANTD_CUDA_TRY(cudaGetDevice(&device));
  QUANTD_CUDA_TRY(cudaDeviceGetAttribute(&processors, cudaDevAttrMultiProcessorCount, device));
  QUANTD_CUDA_TRY(
      cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, kBytes));
  QUANTD_CUDA_TRY(
      cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks_each, kernel, kThreads, kBytes));
  const int64_t blocks = std::min<int64_t>(operands.tokens, processors * std::max(blocks_each, 1));
  return Enqueue(kernel, blocks * kThreads, kThreads, kBytes, stream, operands, rule);
}

// ---- The general kernel

constexpr uint32_t kGeneralThreads = 2 * kWarpThreads;

// A warp takes one strip of one token. Each lane parks its own share of t in shared memory.
template <class Format>
__global__ __launch_bounds__(kGeneralThreads) void TransformKernel(const FlatOperands a) {
  uint4* const shared = SharedMemory();
  const auto parked = [&](int step, int run) -> Operand& {
    return reinterpret_cast<Operand*>(shared)[(step * 4 + run) * kGeneralThreads + threadIdx.x];
  };
  const uint32_t lane = threadIdx.x % kWarpThreads;
  const uint32_t warp = blockIdx.x * (kGeneralThreads / kWarpThreads) + threadIdx.x / kWarpThreads;
  const uint32_t token = warp / a.tiling.strips;
  const uint32_t strip = warp % a.tiling.strips;
  if (token >= a.tokens) return;
  const int steps = a.tiling.steps;
  const int depths = a.tiling.strips * kStripColumns / kStep;
  const auto index_of = [&](uint32_t row, uint32_t column) {
    return row < a.rows && column < a.columns ? (token * a.rows + row) * a.columns + column
                                              : kNowhere;
  };
  // Two neighbours in a row, from an even column.
  const auto pair_at = [&](uint32_t row, uint32_t column) {
    const uint32_t index = index_of(row, column);
    return index == kNowhere ? 0 : __ldg(reinterpret_cast<const uint32_t*>(a.x.data) + index / 2);
  };

  for (int step = 0; step < steps; ++step) {
    StepOperands t;
    if (a.right != nullptr) {
      t = FirstProduct<Format>(
          depths,
          [&](int depth, int half) {
            return a.right[(depth * depths + 2 * strip + half) * kWarpThreads + lane];
          },
          [&](int depth) {
            return Fragment{Generate<std::array<uint32_t, 4>>([&](int word) {
              return pair_at(step * kStep + lane / 4 + word % 2 * 8,
                             depth * kStep + lane % 4 * 2 + word / 2 * 8);
            })};
          });
    } else {
      t = Generate<StepOperands>([&](int run) {
        const uint32_t column = strip * kStripColumns + StripColumn(8 * run + lane / 4);
        return Generate<Operand>([&](int half) {
          const uint32_t row = step * kStep + 8 * half + lane % 4 * 2;
          return __byte_perm(pair_at(row, column & ~1U), pair_at(row + 1, column & ~1U),
                             column % 2 == 0 ? 0x5410 : 0x7632);
        });
      });
    }
#pragma unroll
    for (int run = 0; run < 4; ++run) parked(step, run) = t[run];
  }

  for (int to = 0; to < steps; ++to) {
    StepSums u = {};
    for (int step = 0; step < steps; ++step) {
      AddSecondProduct<Format>(a.left[(step * steps + to) * kWarpThreads + lane],
                               Generate<StepOperands>([&](int run) { return parked(step, run); }),
                               u);
    }
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const Chunk chunk = ChunkOf(u, half);
      const uint32_t row = to * kStep + 8 * half + lane / 4;
      const uint32_t column = strip * kStripColumns + lane % 4 * kChunkElements;
      if (a.columns % kChunkElements == 0) {
        const uint32_t index = index_of(row, column);
        const uint32_t place = index == kNowhere ? kNowhere : index / kChunkElements;
        Visit(FormatList<Float32, BFloat16>{}, a.y.dtype, [&]<class To>(To to_format) {
          StoreCodes<To::kBits>(a.y.data, place, CastChunk(to_format, chunk));
        });
        continue;
      }
#pragma unroll
      for (uint32_t i = 0; i < kChunkElements; i += 2) {
        const uint32_t index = index_of(row, column + i);
        if (index == kNowhere) continue;
        if (a.y.dtype == DType::kFloat32) {
          reinterpret_cast<float2*>(a.y.data)[index / 2] = {chunk[i], chunk[i + 1]};
        } else {
          reinterpret_cast<uint32_t*>(a.y.data)[index / 2] =
              RoundPair<BFloat16>(chunk[i], chunk[i + 1]);
        }
      }
    }
  }
}

}  // namespace

cudaError_t FlatQuantFused(const FlatOperands& operands, ScaleRule rule, cudaStream_t stream) {
  return operands.x.dtype == DType::kFloat16 ? EnqueueFused<Float16>(operands, rule, stream)
                                             : EnqueueFused<BFloat16>(operands, rule, stream);
}

cudaError_t TransformGeneral(const FlatOperands& operands, cudaStream_t stream) {
  const bool half = operands.x.dtype == DType::kFloat16;
  return Enqueue(half ? TransformKernel<Float16> : TransformKernel<BFloat16>,
                 int64_t{operands.tokens} * operands.tiling.strips * kWarpThreads, kGeneralThreads,
                 sizeof(StepOperands) * operands.tiling.steps * kGeneralThreads, stream, operands);
}

}  // namespace quantd::cuda
