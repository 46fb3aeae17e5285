// FlatQuant's products for tokens of any size. They leave u in memory.
#include <cstdint>

#include "device/cuda/flat_products.cuh"
#include "device/cuda/kernels.h"
#include "device/cuda/tile.cuh"

namespace quantd::cuda {
namespace {

constexpr int kMaxDepths = FlatQuant::kLargestSide / kStep;
constexpr FlatTiling kLargestTiling = {.steps = FlatQuant::kLargestSide / kStep,
                                       .strips = FlatQuant::kLargestSide / kStripColumns};
constexpr int kMaxGeneralWarps = 4;

// Two steps of x, and then t. A spare chunk puts neighbouring rows of x in different banks.
struct GeneralMemory {
  QUANTD_SCALAR_FN explicit GeneralMemory(FlatTiling tiling)
      : pitch(tiling.strips * kStripChunks + 1), x_chunks(2 * kStep * pitch) {}

  int pitch;
  int x_chunks;
};

// One step of t = x, from rows in shared memory that lie `pitch` chunks apart.
QUANTD_DEVICE_FN StepOperands SkipFirstProduct(const uint4* rows, int pitch, int strip) {
  const uint32_t lane = threadIdx.x % kWarpThreads;
  return Generate<StepOperands>([&](int run) {
    const auto code_in = [&](int row) -> uint32_t {
      const uint32_t column = strip * kStripColumns + StripColumn(8 * run + lane / 4);
      return reinterpret_cast<const uint16_t*>(rows + row * pitch)[column];
    };
    return Generate<Operand>([&](int half) {
      const int row = 8 * half + lane % 4 * 2;
      return code_in(row) | code_in(row + 1) << 16;
    });
  });
}

// The warps of a thread block take neighbouring strips of one token, and bring in x together, a
// step at a time. Each lane parks its own share of t in shared memory.
template <class Format>
__global__ __launch_bounds__(kMaxGeneralWarps* kWarpThreads) void TransformKernel(
    const FlatOperands a, uint32_t blocks_per_token) {
  uint4* const shared = SharedMemory();
  const GeneralMemory memory(a.tiling);
  const auto staged = [&](int step) { return shared + step % 2 * kStep * memory.pitch; };
  const auto parked = [&](int step, int run) -> Operand& {
    return reinterpret_cast<Operand*>(shared +
                                      memory.x_chunks)[(step * 4 + run) * blockDim.x + threadIdx.x];
  };
  const uint32_t lane = threadIdx.x % kWarpThreads;
  const uint32_t warp = threadIdx.x / kWarpThreads;
  const uint32_t warps = blockDim.x / kWarpThreads;
  const uint32_t token = blockIdx.x / blocks_per_token;
  const int strip = blockIdx.x % blocks_per_token * warps + warp;
  const bool has_strip = strip < a.tiling.strips;
  const int steps = a.tiling.steps;
  const int depths = a.tiling.strips * kStripColumns / kStep;
  const auto index_of = [&](uint32_t row, uint32_t column) {
    return row < a.rows && column < a.columns ? (token * a.rows + row) * a.columns + column
                                              : kNowhere;
  };
  const auto start_step = [&](int step) {
    for (uint32_t row = warp; row < kStep; row += warps) {
      auto* pairs = reinterpret_cast<uint32_t*>(staged(step) + row * memory.pitch);
      for (int pair = lane; pair < depths * kStep / 2; pair += kWarpThreads) {
        const uint32_t index = index_of(step * kStep + row, 2 * pair);
        const bool inside = index != kNowhere;
        StartCopy(pairs + pair,
                  reinterpret_cast<const uint32_t*>(a.x.data) + (inside ? index / 2 : 0), inside);
      }
    }
  };

  start_step(0);
  const auto right =
      LoadRightStrip<kMaxDepths>(a.right, a.right != nullptr && has_strip ? depths : 0, strip);
  for (int step = 0; step < steps; ++step) {
    AwaitCopies();
    __syncthreads();
    if (step + 1 < steps) start_step(step + 1);
    if (!has_strip) continue;
    const StepOperands t =
        a.right != nullptr
            ? FirstProduct<Format, kMaxDepths>(
                  staged(step) + lane % kStep * memory.pitch + lane / kStep, right, depths)
            : SkipFirstProduct(staged(step), memory.pitch, strip);
#pragma unroll
    for (int run = 0; run < 4; ++run) parked(step, run) = t[run];
  }
  if (!has_strip) return;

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

cudaError_t TransformGeneral(const FlatOperands& operands, cudaStream_t stream) {
  const auto kernel =
      operands.x.dtype == DType::kFloat16 ? TransformKernel<Float16> : TransformKernel<BFloat16>;
  const auto shared_bytes = [](FlatTiling tiling, int threads) {
    return GeneralMemory(tiling).x_chunks * sizeof(uint4) +
           sizeof(StepOperands) * tiling.steps * threads;
  };
  // Always the most, since other threads enqueue the same kernel.
  QUANTD_CUDA_TRY(
      cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                           shared_bytes(kLargestTiling, kMaxGeneralWarps * kWarpThreads)));
  const uint32_t blocks_per_token = CeilDiv(operands.tiling.strips, kMaxGeneralWarps);
  const int threads = CeilDiv(operands.tiling.strips, blocks_per_token) * kWarpThreads;
  return Enqueue(kernel, int64_t{operands.tokens} * blocks_per_token * threads, threads,
                 shared_bytes(operands.tiling, threads), stream, operands, blocks_per_token);
}

}  // namespace quantd::cuda
