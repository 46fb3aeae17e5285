// Which elements a thread takes, and which scale an element uses. Plain arithmetic that also runs
// on the host, where it is tested.
//
// Indices count from the start of a slab and have 32 bits. The constructors, which run on the host,
// fold the slab's 64-bit position in its tensor into that range.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>

#include "base/math.h"
#include "device/computation.h"
#include "tensor/scalar_codec.h"

namespace quantd::cuda {

inline constexpr int64_t kMaxSlabElements = int64_t{1} << 30;

// A chunk is a run of elements that one thread moves at once: 16 bytes of a 16-bit dtype. A tile is
// the chunks that one thread holds in its registers.
inline constexpr uint32_t kChunkElements = 8;
inline constexpr uint32_t kTileChunks = 4;
inline constexpr uint32_t kWarpThreads = 32;

// The index of each chunk of a tile.
using Places = std::array<uint32_t, kTileChunks>;
inline constexpr uint32_t kNowhere = ~0U;

// No slab can tell a longer run from one of this length.
inline uint32_t Capped(int64_t length) { return std::min(length, kMaxSlabElements); }

// Divides numbers below 2^31 with a multiplication.
class Divisor {
 public:
  explicit Divisor(int64_t value = 1)
      : value_(std::max(Capped(value), 1U)),
        shift_(std::bit_width(value_ - 1)),
        multiplier_((((uint64_t{1} << shift_) - value_) << 32) / value_ + 1) {}

  QUANTD_SCALAR_FN uint32_t value() const { return value_; }

  friend QUANTD_SCALAR_FN uint32_t operator/(uint32_t n, const Divisor& d) {
    return (static_cast<uint32_t>(uint64_t{n} * d.multiplier_ >> 32) + n) >> d.shift_;
  }
  friend QUANTD_SCALAR_FN uint32_t operator%(uint32_t n, const Divisor& d) {
    return n - n / d * d.value_;
  }

 private:
  uint32_t value_;
  uint32_t shift_;
  uint32_t multiplier_;
};

struct Extent {
  uint32_t start;
  uint32_t size;
};

// Positions come in groups, and each group is cut into pieces, of which the last may be short: the
// rows of matrices into bands, or the elements of rows into MX blocks.
class Cuts {
 public:
  Cuts() = default;
  Cuts(int64_t group_size, int64_t piece_size, int64_t pieces_per_group, int64_t first_piece)
      : group_size_(group_size), piece_size_(piece_size), pieces_per_group_(pieces_per_group) {
    const int64_t skipped = first_piece % std::max<int64_t>(pieces_per_group, 1);
    head_size_ = Capped(group_size - skipped * piece_size);
    head_pieces_ = Capped(pieces_per_group - skipped);
  }

  QUANTD_SCALAR_FN uint32_t PieceOf(uint32_t position) const {
    const bool in_head = position < head_size_;
    const uint32_t rest = in_head ? position : position - head_size_;
    return (in_head ? 0 : head_pieces_) + rest / group_size_ * pieces_per_group_.value() +
           rest % group_size_ / piece_size_;
  }

  QUANTD_SCALAR_FN Extent ExtentOf(uint32_t piece) const {
    const bool in_head = piece < head_pieces_;
    const uint32_t rest = in_head ? piece : piece - head_pieces_;
    const uint32_t offset = rest % pieces_per_group_ * piece_size_.value();
    const uint32_t left = (in_head ? head_size_ : group_size_.value()) - offset;
    return {(in_head ? 0 : head_size_) + rest / pieces_per_group_ * group_size_.value() + offset,
            scalar::Min(piece_size_.value(), left)};
  }

 private:
  Divisor group_size_;
  Divisor piece_size_;
  Divisor pieces_per_group_;
  // What the slab holds of the group that it starts in.
  uint32_t head_size_ = 0;
  uint32_t head_pieces_ = 0;
};

// ChannelScales on row-major elements.
class ChannelMap {
 public:
  ChannelMap() = default;
  ChannelMap(int64_t inner, int64_t channels, int64_t first_element)
      : inner_(inner),
        channels_(channels),
        phase_(inner_.value() - Capped(inner - first_element % inner)),
        first_channel_(first_element / inner % channels) {}

  QUANTD_SCALAR_FN uint32_t ChannelOf(uint32_t element) const {
    return (first_channel_ + (phase_ + element) / inner_) % channels_;
  }

 private:
  Divisor inner_;
  Divisor channels_;
  uint32_t phase_ = 0;
  uint32_t first_channel_ = 0;
};

// The logical dimension of an NzShape that scales run along.
enum class NzAxis : uint8_t { kNone, kExperts, kRows, kColumns };

// FRACTAL_NZ strips, by the index of the output element.
class NzMap {
 public:
  NzMap() = default;
  NzMap(const NzShape& shape, NzAxis axis, int64_t first_strip) : rows_(shape.rows), axis_(axis) {
    const int64_t strips = shape.columns / kOutputWidth;
    if (axis == NzAxis::kExperts) strips_ = ChannelMap(strips, shape.experts, first_strip);
    if (axis == NzAxis::kColumns) strips_ = ChannelMap(1, strips, first_strip);
  }

  QUANTD_SCALAR_FN uint32_t SourceOf(uint32_t element) const {
    const uint32_t line = element / kOutputWidth;
    const uint32_t column = element % kOutputWidth;
    const uint32_t row = line % rows_;
    return (line - row) * kOutputWidth +
           (column / kInputWidth * rows_.value() + row) * kInputWidth + column % kInputWidth;
  }

  QUANTD_SCALAR_FN uint32_t ChannelOf(uint32_t element) const {
    const uint32_t line = element / kOutputWidth;
    if (axis_ == NzAxis::kRows) return line % rows_;
    const uint32_t strip = strips_.ChannelOf(line / rows_);
    return axis_ == NzAxis::kColumns ? strip * kOutputWidth + element % kOutputWidth : strip;
  }

 private:
  static constexpr uint32_t kInputWidth = NzShape::kInputWidth;
  static constexpr uint32_t kOutputWidth = NzShape::kOutputWidth;

  Divisor rows_;
  ChannelMap strips_;
  NzAxis axis_ = NzAxis::kNone;
};

// The blocks of a BlockGrid, numbered band by band.
class BlockMap {
 public:
  BlockMap() = default;
  BlockMap(const BlockGrid& grid, int64_t first_unit)
      : bands_(grid.rows, grid.block_rows, RoundUp(grid.bands_per_batch(), grid.bands_per_unit()),
               first_unit * grid.bands_per_unit()),
        columns_(grid.columns),
        block_columns_(grid.block_columns),
        blocks_per_band_(grid.blocks_per_band) {}

  QUANTD_SCALAR_FN uint32_t columns() const { return columns_.value(); }
  QUANTD_SCALAR_FN uint32_t ColumnOf(uint32_t element) const { return element % columns_; }

  QUANTD_SCALAR_FN uint32_t BlockAt(uint32_t row, uint32_t column) const {
    return bands_.PieceOf(row) * blocks_per_band_.value() + column / block_columns_;
  }
  QUANTD_SCALAR_FN uint32_t BlockOf(uint32_t element) const {
    return bands_.PieceOf(element / columns_) * blocks_per_band_.value() +
           ColumnOf(element) / block_columns_;
  }

  QUANTD_SCALAR_FN Extent RowsOf(uint32_t block) const {
    return bands_.ExtentOf(block / blocks_per_band_);
  }

  QUANTD_SCALAR_FN Extent ColumnsOf(uint32_t block) const {
    const uint32_t start = block % blocks_per_band_ * block_columns_.value();
    return {start, scalar::Min(block_columns_.value(), columns() - start)};
  }

 private:
  Cuts bands_;
  Divisor columns_;
  Divisor block_columns_;
  Divisor blocks_per_band_;
};

// Where the scale of each of those blocks is stored, since bands in pairs take turns.
class ScaleOrder {
 public:
  ScaleOrder() = default;
  explicit ScaleOrder(const BlockGrid& grid)
      : width_(grid.blocks_per_band), takes_turns_(grid.bands_in_pairs) {}

  QUANTD_SCALAR_FN uint32_t PlaceOf(uint32_t block) const {
    if (!takes_turns_) return block;
    const uint32_t band = block / width_;
    return 2 * (band / 2 * width_.value() + block % width_) + band % 2;
  }

 private:
  Divisor width_;
  bool takes_turns_ = false;
};

// The scale of each element, for every way that scales apply.
struct ScaleMap {
  enum class Kind : uint8_t { kChannels, kNz, kBlocks, kMx };
  // How scales fall on chunks.
  enum class Grain : uint8_t {
    kChunk,    // Each chunk has one scale.
    kColumn,   // Each chunk has an aligned run of scales, and those repeat every `period` chunks.
    kSeamed,   // Most chunks have one scale, and the general kernels see to the seams.
    kElement,  // None of those, which leaves the work to the general kernels.
  };

  static ScaleMap ForChannels(int64_t inner, int64_t channels, int64_t first_element);
  static ScaleMap ForNz(const NzShape& shape, NzAxis axis, int64_t first_strip);
  static ScaleMap ForBlocks(const BlockGrid& grid, int64_t first_unit);

  QUANTD_SCALAR_FN uint32_t ScaleOf(uint32_t element) const {
    if (kind == Kind::kChannels) return channels.ChannelOf(element);
    if (kind == Kind::kBlocks) return blocks.BlockOf(element);
    return kind == Kind::kMx ? mx.PieceOf(element) : nz.ChannelOf(element);
  }

  // With Grain::kSeamed, whether a chunk has several scales or runs past the slab's end.
  QUANTD_SCALAR_FN bool IsSeam(uint32_t chunk, uint32_t elements) const {
    const uint32_t first = chunk * kChunkElements;
    const uint32_t last = first + kChunkElements - 1;
    return last >= elements || ScaleOf(first) != ScaleOf(last);
  }

  Kind kind = Kind::kChannels;
  Grain grain = Grain::kChunk;
  uint32_t period = 1;
  ChannelMap channels;
  NzMap nz;
  BlockMap blocks;
  Cuts mx;
};

// Deals a slab's chunks to threads. Neighbours take neighbouring chunks, and the chunks of one tile
// lie a multiple of `period` apart, so that they can share their columns' scales.
class Spread {
 public:
  Spread(uint32_t elements, uint32_t period)
      : chunks_(CeilDiv(elements, kChunkElements)),
        stride_(std::min(RoundUp(kWarpThreads, period), RoundUp(chunks_, kWarpThreads))) {}

  uint32_t threads() const {
    return CeilDiv(chunks_, int64_t{kTileChunks} * stride_.value()) * stride_.value();
  }

  QUANTD_SCALAR_FN Places PlacesOf(uint32_t thread) const {
    const uint32_t first = thread / stride_ * kTileChunks * stride_.value() + thread % stride_;
    Places places;
    for (uint32_t k = 0; k < kTileChunks; ++k) {
      const uint32_t chunk = first + k * stride_.value();
      places[k] = chunk < chunks_ ? chunk : kNowhere;
    }
    return places;
  }

 private:
  uint32_t chunks_;
  Divisor stride_;
};

// Deals each block of a BlockMap to a team of threads, whose tiles hold all of it.
class Teams {
 public:
  static constexpr uint32_t kMaxSize = 1024;

  static bool CanHold(const BlockGrid& grid);
  explicit Teams(const BlockGrid& grid);

  // A power of two up to a warp, or whole warps.
  QUANTD_SCALAR_FN const Divisor& size() const { return size_; }

  QUANTD_SCALAR_FN Places PlacesOf(const BlockMap& map, uint32_t block, uint32_t member) const {
    const Extent rows = map.RowsOf(block);
    const Extent columns = map.ColumnsOf(block);
    const uint32_t pitch = map.columns() / kChunkElements;
    const uint32_t corner = rows.start * pitch + columns.start / kChunkElements;
    Places places;
    for (uint32_t k = 0; k < kTileChunks; ++k) {
      const uint32_t row = (member + k * size_.value()) / width_;
      const uint32_t column = (member + k * size_.value()) % width_;
      const bool inside = row < rows.size && column < columns.size / kChunkElements;
      places[k] = inside ? corner + row * pitch + column : kNowhere;
    }
    return places;
  }

 private:
  Divisor width_;  // Of a block, in chunks.
  Divisor size_;
};

// Deals each row to a team, where Teams cannot. A row may start and end within a chunk, which its
// team then shares with the next, and may take several rounds of tiles.
class RowTeams {
 public:
  // Longer rows would be too few to fill the GPU, and too far apart for its cache.
  static constexpr uint32_t kMaxRounds = 8;

  static bool CanHold(const BlockGrid& grid);
  explicit RowTeams(int64_t columns);

  // As in Teams.
  QUANTD_SCALAR_FN const Divisor& size() const { return size_; }
  QUANTD_SCALAR_FN uint32_t rounds() const { return rounds_; }

  // `row` is in elements.
  QUANTD_SCALAR_FN Places PlacesOf(Extent row, uint32_t member, uint32_t round) const {
    const uint32_t first =
        row.start / kChunkElements + round * kTileChunks * size_.value() + member;
    Places places;
    for (uint32_t k = 0; k < kTileChunks; ++k) {
      const uint32_t chunk = first + k * size_.value();
      places[k] = chunk * kChunkElements < row.start + row.size ? chunk : kNowhere;
    }
    return places;
  }

 private:
  uint32_t rounds_;
  Divisor size_;
};

}  // namespace quantd::cuda
