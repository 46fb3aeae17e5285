#include "device/cuda/indexing.h"

#include <numeric>

namespace quantd::cuda {
namespace {

using Grain = ScaleMap::Grain;

bool IsWholeChunks(int64_t elements) { return elements % kChunkElements == 0; }

bool IsWholeChunks(const BlockGrid& grid) {
  return IsWholeChunks(grid.columns) && IsWholeChunks(grid.block_columns);
}

// For runs of elements that share a scale, and do not line up with chunks.
Grain GrainOfRuns(int64_t length) {
  return length >= int64_t{4} * kChunkElements ? Grain::kSeamed : Grain::kElement;
}

Grain GrainOf(const BlockGrid& grid) {
  if (IsWholeChunks(grid)) return Grain::kChunk;
  // IsSeam looks only at a chunk's ends, so no chunk may leave a block and come back to it.
  const bool returns = grid.block_rows > 1 && grid.blocks_per_band > 1 &&
                       grid.columns - grid.block_columns < kChunkElements;
  return returns ? Grain::kElement : GrainOfRuns(grid.block_columns);
}

int64_t TeamSize(int64_t chunks) {
  // Fewer than four neighbours would split the memory's 32-byte sectors when they write.
  const int64_t needed = std::max(CeilDiv(chunks, kTileChunks), std::min<int64_t>(chunks, 4));
  return needed > kWarpThreads ? RoundUp(needed, kWarpThreads) : std::bit_ceil<uint32_t>(needed);
}

constexpr int64_t kMaxTeamChunks = int64_t{Teams::kMaxSize} * kTileChunks;

// The most that a row touches, wherever it starts.
int64_t ChunksOfRow(int64_t columns) {
  return CeilDiv(columns + kChunkElements - std::gcd(columns, kChunkElements), kChunkElements);
}

}  // namespace

ScaleMap ScaleMap::ForChannels(int64_t inner, int64_t channels, int64_t first_element) {
  ScaleMap map = {.channels = ChannelMap(inner, channels, first_element)};
  if (channels == 1 || IsWholeChunks(inner)) return map;
  if (inner == 1 && IsWholeChunks(channels)) {
    map.grain = Grain::kColumn;
    map.period = channels / kChunkElements;
  } else {
    map.grain = GrainOfRuns(inner);
  }
  return map;
}

ScaleMap ScaleMap::ForNz(const NzShape& shape, NzAxis axis, int64_t first_strip) {
  // A warp's tiles then cover one whole NZ tile, so no thread crosses into the next strip.
  static_assert(kWarpThreads * kTileChunks * kChunkElements ==
                NzShape::kTileRows * NzShape::kOutputWidth);
  return {.kind = Kind::kNz,
          .grain = axis == NzAxis::kColumns ? Grain::kColumn : Grain::kChunk,
          .period = NzShape::kOutputWidth / kChunkElements,
          .nz = NzMap(shape, axis, first_strip)};
}

ScaleMap ScaleMap::ForBlocks(const BlockGrid& grid, int64_t first_unit) {
  if (!grid.in_pairs)
    return {.kind = Kind::kBlocks, .grain = GrainOf(grid), .blocks = BlockMap(grid, first_unit)};
  return {.kind = Kind::kMx,
          .grain = IsWholeChunks(grid.columns) ? Grain::kChunk : GrainOfRuns(grid.columns),
          .mx = Cuts(grid.columns, grid.block_columns, grid.blocks_per_band, 2 * first_unit)};
}

bool Teams::CanHold(const BlockGrid& grid) {
  return grid.columns > 0 && IsWholeChunks(grid) &&
         grid.block_rows * grid.block_columns <= kMaxTeamChunks * kChunkElements;
}

Teams::Teams(const BlockGrid& grid)
    : width_(grid.block_columns / kChunkElements),
      size_(TeamSize(grid.block_rows * width_.value())) {}

bool RowTeams::CanHold(const BlockGrid& grid) {
  return grid.columns > 0 && grid.is_by_rows() &&
         ChunksOfRow(grid.columns) <= kMaxRounds * kMaxTeamChunks;
}

RowTeams::RowTeams(int64_t columns)
    : rounds_(CeilDiv(ChunksOfRow(columns), kMaxTeamChunks)),
      size_(TeamSize(CeilDiv(ChunksOfRow(columns), rounds_))) {}

}  // namespace quantd::cuda
