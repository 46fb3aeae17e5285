// The tiled kernel that chooses a scale for each row, for rows that are ragged or long.
#include <array>
#include <cstdint>

#include "device/cuda/kernels.h"
#include "device/cuda/tile.cuh"

namespace quantd::cuda {
namespace {

// Wraps around to a large number before the row's start.
QUANTD_DEVICE_FN uint32_t ColumnOf(Extent row, uint32_t place, uint32_t i) {
  return place * kChunkElements + i - row.start;
}

QUANTD_DEVICE_FN bool IsShared(Extent row, uint32_t place) {
  return ColumnOf(row, place, 0) >= row.size ||
         ColumnOf(row, place, kChunkElements - 1) >= row.size;
}

// With zeros in place of other rows' elements.
QUANTD_DEVICE_FN Tile LoadRowTile(const Operands& a, Extent row, const Places& places) {
  Tile tile = LoadTile(FloatInputFormats{}, a.x, places);
#pragma unroll
  for (uint32_t k = 0; k < kTileChunks; ++k) {
    if (places[k] == kNowhere || (a.smooth_scales == nullptr && !IsShared(row, places[k])))
      continue;
    tile[k] = Generate<Chunk>([&](int i) {
      const uint32_t column = ColumnOf(row, places[k], i);
      if (column >= row.size) return 0.0F;
      return a.smooth_scales == nullptr ? tile[k][i] : tile[k][i] * __ldg(a.smooth_scales + column);
    });
  }
  return tile;
}

// For 4 or 8 bits. Rows of 4-bit codes are even, so no two rows share a byte.
QUANTD_DEVICE_FN void StoreRowChunk(const Array& y, Extent row, uint32_t place,
                                    const Codes<8>& codes) {
  if (place == kNowhere) return;
  if (!IsShared(row, place)) {
    return y.bits == 8 ? StoreCodes<8>(y.data, place, codes)
                       : StoreCodes<4>(y.data, place, {codes[0]});
  }
  const uint64_t bytes = Joined(scalar::WordPair{.low = codes[0], .high = codes[1]});
#pragma unroll 1
  for (uint32_t byte = 0; byte < y.bits; ++byte) {
    if (ColumnOf(row, place, y.bits == 8 ? byte : 2 * byte) < row.size) {
      y.data[place * y.bits + byte] = bytes >> 8 * byte;
    }
  }
}

// The last round stays in registers. The others are read again, latest first, to find them cached.
__global__ __launch_bounds__(Teams::kMaxSize) void QuantizeRowsKernel(const Operands a,
                                                                      const RowTeams teams,
                                                                      uint32_t columns,
                                                                      const ScaleRule rule) {
  const uint32_t index = ThreadIndex() / teams.size();
  const uint32_t member = ThreadIndex() % teams.size();
  const Extent row = index * columns < a.elements ? Extent{index * columns, columns} : Extent{};
  Tile tile = {};
  float amax = 0;
#pragma unroll 1
  for (uint32_t round = 0; round < teams.rounds(); ++round) {
    tile = LoadRowTile(a, row, teams.PlacesOf(row, member, round));
    amax = MaxOrNaN(amax, Amax(AmaxOfEach(tile)));
  }
  amax = AmaxAcrossTeam(amax, teams.size().value());
  const ChosenScale scale = ChooseScale(rule, a.scales.dtype, amax);
  if (member == 0 && row.size > 0) StoreCode(a.scales, index, scale.code);

#pragma unroll 1
  for (uint32_t round = teams.rounds() - 1;; --round) {
    std::array<Codes<8>, kTileChunks> codes = {};
    WithBlockDivider(amax, scale.factor, [&](const auto& divide) {
      Visit(TiledBlockFormats{}, a.y.dtype, [&](auto format) {
        codes = Generate<decltype(codes)>([&](int k) {
          const auto words = EncodeChunk(format, divide(tile[k]), a.y.tables);
          return Codes<8>{words.front(), words.back()};
        });
      });
    });
    const Places places = teams.PlacesOf(row, member, round);
#pragma unroll
    for (uint32_t k = 0; k < kTileChunks; ++k) StoreRowChunk(a.y, row, places[k], codes[k]);
    if (round == 0) break;
    tile = LoadRowTile(a, row, teams.PlacesOf(row, member, round - 1));
  }
}

}  // namespace

cudaError_t QuantizeRowsTiled(const Operands& operands, uint32_t columns, ScaleRule rule,
                              cudaStream_t stream) {
  const RowTeams teams(columns);
  const uint32_t size = teams.size().value();
  return Enqueue(QuantizeRowsKernel, int64_t{operands.elements / columns} * size,
                 BlockThreadsFor(size), 0, stream, operands, teams, columns, rule);
}

}  // namespace quantd::cuda
