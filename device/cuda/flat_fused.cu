// FlatQuant in one kernel, for tokens whose u fits in a thread block's registers.
#include <algorithm>
#include <array>

#include "device/cuda/flat_products.cuh"
#include "device/cuda/kernels.h"
#include "device/cuda/tile.cuh"

namespace quantd::cuda {
namespace {

template <int kSteps, int kStrips>
struct FusedMemory {
  Fragment left[kSteps][kSteps][kWarpThreads];
  // The token at hand and the next. The spare chunk puts neighbouring rows in different banks.
  uint4 x[2][kSteps * kStep][kStrips * kStripChunks + 1];
};

// Where a lane's chunks lie in a token: in one column, every eight rows.
struct Comb {
  uint32_t first;
  int pitch;
  int count;
};

enum class Variant : uint8_t {
  kInt4,
  kMx,
  kNarrowInt4,  // With fewer columns than the strips. The others know the pitch when compiled.
};

template <size_t kCount>
QUANTD_DEVICE_FN void StoreInt4(const std::array<Chunk, kCount>& u, Comb comb, float clip_ratio,
                                uint32_t* y, uint32_t* scale) {
  const float amax = AmaxAcrossWarps(Amax(AmaxOfEach(u)));
  const uint32_t code = scalar::FlatQuantScaleCode(amax, clip_ratio);
  if (threadIdx.x == 0) *scale = code;
  y += comb.first;
  WithBlockDivider(amax, scalar::AsFloats(code), [&](const auto& divide) {
#pragma unroll
    for (int k = 0; k < static_cast<int>(kCount); ++k) {
      const uint32_t word = EncodeChunk(Int4{}, divide(u[k]))[0];
      if (k < comb.count) y[k * comb.pitch] = word;
    }
  });
}

// A row of a strip is one MX block.
template <size_t kCount>
QUANTD_DEVICE_FN void StoreMx(const std::array<Chunk, kCount>& u, Comb comb, float limit,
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
    if (own < comb.count) scales[own * comb.pitch / kMxLanes] = code;
#pragma unroll
    for (int k = first; k < first + int{kTileChunks} && k < kEnd; ++k) {
      const uint32_t word = EncodeChunk(Float4E2M1{}, tile[k - first])[0];
      if (k < comb.count) y[k * comb.pitch] = word;
    }
  }
}

// A thread block stays for many tokens, with `right` in its registers and `left` in shared memory.
// Each warp keeps its strip of u in registers until the token's scale is known.
template <class Format, int kSteps, int kStrips, Variant kVariant>
__global__ __launch_bounds__(kStrips* kWarpThreads,
                             8 / kStrips) void FusedKernel(const FlatOperands a,
                                                           const ScaleRule rule) {
  constexpr int kDepths = kStrips * kStripColumns / kStep;
  constexpr int kRowChunks = kStrips * kStripChunks;
  uint4* const shared = SharedMemory();
  auto& memory = *reinterpret_cast<FusedMemory<kSteps, kStrips>*>(shared);
  const uint32_t lane = threadIdx.x % kWarpThreads;
  const uint32_t strip = threadIdx.x / kWarpThreads;
  constexpr bool kNarrow = kVariant == Variant::kNarrowInt4;
  const uint32_t row_chunks = kNarrow ? a.columns / kChunkElements : kRowChunks;
  const size_t token_chunks = a.rows * row_chunks;
  const auto comb_from = [&](uint32_t row, uint32_t column) {
    const bool padding = kNarrow && column >= row_chunks;
    return Comb{row * row_chunks + column, static_cast<int>(8 * row_chunks),
                padding ? 0 : static_cast<int>((a.rows + 7 - row) / 8)};
  };

  const auto staged = [&](int stage, int k) {
    return &memory.x[stage][threadIdx.x / kRowChunks + 8 * k][threadIdx.x % kRowChunks];
  };
  const Comb reads = comb_from(threadIdx.x / kRowChunks, threadIdx.x % kRowChunks);
  const auto start_token = [&](uint32_t token, int stage) {
    const uint4* x = reinterpret_cast<const uint4*>(a.x.data) + token * token_chunks + reads.first;
#pragma unroll
    for (int k = 0; k < 2 * kSteps; ++k) {
      if (k < reads.count) StartCopy(staged(stage, k), x + k * reads.pitch);
    }
  };

  start_token(blockIdx.x, 0);
  for (int k = reads.count; k < 2 * kSteps; ++k) *staged(0, k) = *staged(1, k) = {};
  for (uint32_t i = threadIdx.x; i < sizeof(memory.left) / sizeof(uint4); i += blockDim.x) {
    StartCopy(shared + i, reinterpret_cast<const uint4*>(a.left) + i);
  }
  const auto right = LoadRightStrip<kDepths>(a.right, kDepths, strip);

  int stage = 0;
  for (uint32_t token = blockIdx.x; token < a.tokens; token += gridDim.x, stage ^= 1) {
    AwaitCopies();
    __syncthreads();
    if (token + gridDim.x < a.tokens) start_token(token + gridDim.x, stage ^ 1);

    std::array<StepSums, kSteps> sums = {};
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      const uint4* row = memory.x[stage][step * kStep + lane % 16] + lane / 16;
      const StepOperands t = FirstProduct<Format, kDepths>(row, right, kDepths);
#pragma unroll
      for (int to = 0; to < kSteps; ++to) {
        AddSecondProduct<Format>(memory.left[step][to][lane], t, sums[to]);
      }
    }

    const auto u =
        Generate<std::array<Chunk, 2 * kSteps>>([&](int k) { return ChunkOf(sums[k / 2], k % 2); });
    const Comb writes = comb_from(lane / 4, strip * kStripChunks + lane % 4);
    uint32_t* y = reinterpret_cast<uint32_t*>(a.y.data) + token * token_chunks;
    if constexpr (kVariant != Variant::kMx) {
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
  auto kernel = FusedKernel<Format, kTiling.steps, kTiling.strips, Variant::kInt4>;
  if (rule.kind == ScaleRule::Kind::kMx) {
    kernel = FusedKernel<Format, kTiling.steps, kTiling.strips, Variant::kMx>;
  } else if (operands.columns < kTiling.strips * kStripColumns) {
    kernel = FusedKernel<Format, kTiling.steps, kTiling.strips, Variant::kNarrowInt4>;
  }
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

}  // namespace

cudaError_t FlatQuantFused(const FlatOperands& operands, ScaleRule rule, cudaStream_t stream) {
  return operands.x.dtype == DType::kFloat16 ? EnqueueFused<Float16>(operands, rule, stream)
                                             : EnqueueFused<BFloat16>(operands, rule, stream);
}

}  // namespace quantd::cuda
