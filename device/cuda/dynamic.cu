// The tiled kernels that choose their own scales.
#include <array>
#include <type_traits>

#include "device/cuda/kernels.h"
#include "device/cuda/tile.cuh"

namespace quantd::cuda {
namespace {

// A team holds its block in registers from the amax to the codes.
__global__ __launch_bounds__(Teams::kMaxSize) void QuantizeBlocksKernel(const Operands a,
                                                                        const Teams teams,
                                                                        uint32_t blocks,
                                                                        const ScaleRule rule) {
  const uint32_t block = ThreadIndex() / teams.size();
  const uint32_t member = ThreadIndex() % teams.size();
  Places places = {kNowhere, kNowhere, kNowhere, kNowhere};
  if (block < blocks) places = teams.PlacesOf(a.map.blocks, block, member);
  Tile tile = LoadTile(FloatInputFormats{}, a.x, places);
  if (a.smooth_scales != nullptr) {
    tile = Generate<Tile>([&](int k) {
      const uint32_t run = a.map.blocks.ColumnOf(places[k] * kChunkElements) / kChunkElements;
      const Chunk factors = LoadFloats(a.smooth_scales, places[k] == kNowhere ? kNowhere : run);
      return Generate<Chunk>([&](int i) { return tile[k][i] * factors[i]; });
    });
  }
  const float amax = AmaxAcrossTeam(Amax(AmaxOfEach(tile)), teams.size().value());
  const ChosenScale scale = ChooseScale(rule, a.scales.dtype, amax);
  if (member == 0 && block < blocks) StoreCode(a.scales, block, scale.code);
  WithBlockDivider(amax, scale.factor, [&](const auto& divide) {
    StoreTile(TiledBlockFormats{}, a.y, places, tile, [&](auto format, const Chunk& chunk) {
      return EncodeChunk(format, divide(chunk), a.y.tables);
    });
  });
}

template <Rounding kRounding>
QUANTD_TILED_KERNEL void QuantizeMxKernel(const Operands a, const Spread spread, float limit) {
  const Places places = spread.PlacesOf(ThreadIndex());
  Tile tile = LoadTile(FloatInputFormats{}, a.x, places);
  const uint32_t code = ScaleMxTile(tile, limit);
  uint32_t own = kNowhere;
#pragma unroll
  for (uint32_t k = 0; k < kTileChunks; ++k) {
    // With ?:, the compiler for sm_80 indexes `places`, and so moves it to local memory.
    own = scalar::Select(k == threadIdx.x % kMxLanes, places[k], own);
  }
  if (own != kNowhere) a.scales.data[a.map.mx.PieceOf(own * kChunkElements)] = code;
  using Formats = std::conditional_t<kRounding == Rounding::kNearest, TiledMxFormats,
                                     FormatList<Float4E2M1, Float4E1M2>>;
  StoreTile(Formats{}, a.y, places, tile, [](auto format, const Chunk& chunk) {
    return EncodeChunk(format,
                       Generate<Chunk>([&](int i) { return Round(format, kRounding, chunk[i]); }));
  });
}

QUANTD_TILED_KERNEL void FindAmaxKernel(const Operands a, const Spread spread, float* amax) {
  Places places = spread.PlacesOf(ThreadIndex());
  const Places blocks = ScalesOf(a.map, places);
  if (a.map.grain == ScaleMap::Grain::kSeamed) {
    for (uint32_t& place : places) {
      if (place != kNowhere && a.map.IsSeam(place, a.elements)) place = kNowhere;
    }
  }
  const auto found = AmaxOfEach(LoadTile(FloatInputFormats{}, a.x, places));
  bool one_block = true;
  for (const uint32_t block : blocks) one_block &= block == blocks[0];
  if (__all_sync(kWholeWarp, one_block)) return RaiseAmax(amax, blocks[0], Amax(found));
#pragma unroll
  for (uint32_t k = 0; k < kTileChunks; ++k) RaiseAmax(amax, blocks[k], found[k]);
}

}  // namespace

cudaError_t QuantizeBlocksTiled(const Operands& operands, const Teams& teams, uint32_t blocks,
                                ScaleRule rule, cudaStream_t stream) {
  const uint32_t size = teams.size().value();
  return Enqueue(QuantizeBlocksKernel, int64_t{blocks} * size, BlockThreadsFor(size), 0, stream,
                 operands, teams, blocks, rule);
}

cudaError_t QuantizeMxTiled(const Operands& operands, float limit, Rounding rounding,
                            cudaStream_t stream) {
  const Spread spread(operands.elements, 1);
  auto* kernel = QuantizeMxKernel<Rounding::kNearest>;
  if (rounding == Rounding::kTiesAway) kernel = QuantizeMxKernel<Rounding::kTiesAway>;
  if (rounding == Rounding::kFloor) kernel = QuantizeMxKernel<Rounding::kFloor>;
  return Enqueue(kernel, spread.threads(), kTileBlockThreads, 0, stream, operands, spread, limit);
}

cudaError_t FindAmaxTiled(const Operands& operands, float* amax, cudaStream_t stream) {
  const Spread spread(operands.elements, 1);
  return Enqueue(FindAmaxKernel, spread.threads(), kTileBlockThreads, 0, stream, operands, spread,
                 amax);
}

}  // namespace quantd::cuda
