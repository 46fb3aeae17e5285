// What a device is asked to compute, as checked and typed descriptions.
//
// Each holds its resident inputs by value, and names its unit, its sliced inputs and its outputs,
// in the order that a Slab carries them. docs/operators.md has the arithmetic. The set is open: see
// Computation in launch.h for what makes a type one of them.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/math.h"
#include "tensor/dtype.h"
#include "tensor/formats.h"

namespace quantd {

// The unit of elementwise work: a span of this many elements, or fewer at the tensor's end.
inline constexpr int64_t kSpanElements = 64;

// Logical element i uses entry (i / inner) % scales.size().
struct ChannelScales {
  int64_t inner = 1;
  std::vector<float> scales;
  std::vector<float> zero_points;  // None, or one for each scale.
};

// A logical [experts, rows, columns] tensor in Ascend's FRACTAL_NZ tiling: it is stored as
// [experts, columns / width, rows, width].
struct NzShape {
  static constexpr int64_t kTileRows = 16;
  static constexpr int64_t kInputWidth = 16;
  static constexpr int64_t kOutputWidth = 64;

  int64_t experts = 0;
  int64_t rows = 0;
  int64_t columns = 0;
};

enum class Scaling : uint8_t { kDivide, kMultiply };

// y = encode(x / scale + zero_point), or with a product. Slices x; writes y.
// The unit is a span, or with `nz` one strip of `rows` x kOutputWidth elements.
struct Quantize {
  DType x = DType::kFloat32;
  DType y = DType::kInt8;
  int64_t elements = 0;
  Scaling scaling = Scaling::kDivide;
  Rounding rounding = Rounding::kNearest;
  ChannelScales channels;
  std::optional<NzShape> nz;
  bool squared = false;  // The scales are the squares of those that the caller gave.
};

// y = x in another dtype. Slices x; writes y. The unit is a span.
struct Convert {
  DType x = DType::kFloat32;
  DType y = DType::kFloat32;
  int64_t elements = 0;
  bool saturate = false;
};

// Packs scales and offsets into the 64-bit words that Ascend's matrix unit reads. Slices nothing;
// writes y. The unit is a span.
struct PackScales {
  int64_t elements = 0;
  bool round_scale = false;    // To nearest; otherwise it is truncated.
  std::vector<float> scales;   // One for each element.
  std::vector<float> offsets;  // None, or one for each element.
};

// A microscaling (MX) block, and the two of them whose scales are stored side by side.
inline constexpr int64_t kMxBlock = 32;
inline constexpr int64_t kMxPair = 2 * kMxBlock;

// Quantizes left @ x[k] @ right for each token k. Slices x; writes y and scale. The unit is a
// token.
struct FlatQuant {
  static constexpr int64_t kLargestSide = 256;

  DType x = DType::kBFloat16;
  DType y = DType::kInt4;  // kFloat4E2M1 has MX scales; the int4 dtypes one float32 a token.
  int64_t tokens = 0;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t active_tokens = 0;  // Later tokens get zero bytes.
  float clip_ratio = 1;
  float dst_type_max = 0;
  // Row-major, with values that are exact in x's dtype. An empty `right` is skipped.
  std::vector<float> left;
  std::vector<float> right;

  int64_t scale_bytes_per_token() const {
    return y == DType::kFloat4E2M1 ? 2 * CeilDiv(rows * columns, kMxPair) : sizeof(float);
  }
};

// Cuts each of `batches` matrices into blocks, ragged at the edges, with one scale to a block. A
// band is one row of blocks, and is the unit unless blocks or bands come in pairs.
struct BlockGrid {
  // One block for each row.
  static BlockGrid Rows(int64_t rows, int64_t columns);
  // MX blocks along each row.
  static BlockGrid Mx(int64_t rows, int64_t columns, int64_t block = kMxBlock);
  // MX blocks down each column.
  static BlockGrid MxDown(int64_t batches, int64_t rows, int64_t columns, int64_t block = kMxBlock);
  // MX blocks of several rows. Each band has an even number, so it may end in an empty one.
  static BlockGrid MxTiles(int64_t batches, int64_t rows, int64_t columns, int64_t block_rows,
                           int64_t block_columns);

  int64_t batches = 1;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t block_rows = 1;       // At least 1. Except in MX, at most `rows` unless that is 0.
  int64_t block_columns = 1;    // Likewise.
  int64_t blocks_per_band = 0;  // CeilDiv(columns, block_columns), and any empty block at the end.
  // The unit is two blocks of a row. A row with an odd number of them ends in an empty one.
  bool in_pairs = false;
  // The unit is two bands, whose scales take turns. A matrix with an odd number of them ends in an
  // empty one.
  bool bands_in_pairs = false;

  // Whether each block is a whole row.
  bool is_by_rows() const { return block_rows == 1 && blocks_per_band == 1; }
  int64_t bands_per_batch() const { return CeilDiv(rows, block_rows); }
  int64_t units_per_band() const { return in_pairs ? blocks_per_band / 2 : 1; }
  int64_t bands_per_unit() const { return bands_in_pairs ? 2 : 1; }
  int64_t units_per_batch() const {
    return CeilDiv(bands_per_batch(), bands_per_unit()) * units_per_band();
  }
  int64_t blocks_per_unit() const { return in_pairs ? 2 : bands_per_unit() * blocks_per_band; }
};

// The one description of block quantization: a code stands for
//
//   (code - zero_point) * (scale / global_scale)
//
// with the scale and the zero point of its block. Rows, tiles, MX and NVFP4 are all values of it.
// The scales' dtype picks their rule, in scale_rules-inl.h.
struct BlockScales {
  static BlockScales Mx(int64_t rows, int64_t columns) {
    return {BlockGrid::Mx(rows, columns), DType::kFloat8E8M0};
  }

  BlockGrid grid;
  DType dtype = DType::kFloat32;
  std::optional<DType> zero_points;
  // Moves a whole tensor's scales into the range of a narrow dtype.
  float global_scale = 1;

  bool is_mx() const { return dtype == DType::kFloat8E8M0; }
  // As the OCP defines it: 32 elements along a row.
  bool is_standard_mx() const { return grid.in_pairs && grid.block_columns == kMxBlock; }
};

// Scales each block by its largest magnitude, or with zero points by its range. Slices x; writes y,
// the scales and any zero points. Those are int8, for a range that is widened to hold 0, or
// float32.
struct BlockQuantize {
  DType x = DType::kFloat32;
  DType y = DType::kInt8;
  BlockScales scales;
  float dst_type_max = 0;  // What that maps to. Positive, but for MX 0 selects the OCP rule.
  float scale_floor = 0;
  // None, or a factor for each column: one set of them, or one for each group of rows.
  std::vector<float> smooth_scales;
  std::vector<int64_t> group_ends;  // None, or the row after each group.
  std::optional<float> scale_ceiling;
  // These two are for MX. The first raises the amax of any block that is not all zeros.
  float amax_floor = 0;
  Rounding rounding = Rounding::kNearest;
};

// Undoes that. Slices x, the scales and any zero points; writes y.
struct BlockDequantize {
  DType x = DType::kInt8;
  DType y = DType::kFloat32;
  BlockScales scales;
};

// y = (x - zero_point) * scale. Slices x; writes y. The unit is a span.
struct ChannelDequantize {
  DType x = DType::kInt8;
  DType y = DType::kFloat32;
  int64_t elements = 0;
  ChannelScales channels;
};

struct Partition;

Partition PartitionOf(const Quantize& c);
Partition PartitionOf(const Convert& c);
Partition PartitionOf(const PackScales& c);
Partition PartitionOf(const FlatQuant& c);
Partition PartitionOf(const BlockQuantize& c);
Partition PartitionOf(const BlockDequantize& c);
Partition PartitionOf(const ChannelDequantize& c);

std::string KindOf(const Quantize& c);
std::string KindOf(const Convert& c);
std::string KindOf(const PackScales& c);
std::string KindOf(const FlatQuant& c);
std::string KindOf(const BlockQuantize& c);
std::string KindOf(const BlockDequantize& c);
std::string KindOf(const ChannelDequantize& c);

}  // namespace quantd
