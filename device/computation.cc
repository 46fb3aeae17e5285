#include "device/computation.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "device/launch.h"

namespace quantd {
namespace {

// A scale, and its code or its zero point.
constexpr int64_t kScratchBytesPerBlock = 8;

Slicing Spans(DType dtype, int64_t elements) {
  return Slicing::Grouped(dtype, kSpanElements, CeilDiv(elements, kSpanElements), elements);
}

Slicing Blocks(DType dtype, const BlockGrid& grid) {
  if (grid.in_pairs)
    return Slicing::Grouped(dtype, 2 * grid.block_columns, grid.units_per_band(), grid.columns);
  const int64_t rows = std::min(grid.bands_per_unit() * grid.block_rows, grid.rows);
  return Slicing::Grouped(dtype, rows * grid.columns, grid.units_per_batch(),
                          grid.rows * grid.columns);
}

// The scales and any zero points follow the tensor on the given `side`.
Partition Blockwise(DType x, DType y, const BlockScales& scales, auto Partition::* side) {
  const BlockGrid& grid = scales.grid;
  Partition partition = {grid.batches * grid.units_per_batch(),
                         {Blocks(x, grid)},
                         {Blocks(y, grid)},
                         grid.in_pairs ? 0 : kScratchBytesPerBlock * grid.blocks_per_unit()};
  (partition.*side).push_back(Slicing::Even(scales.dtype, grid.blocks_per_unit()));
  if (scales.zero_points)
    (partition.*side).push_back(Slicing::Even(*scales.zero_points, grid.blocks_per_unit()));
  return partition;
}

Partition Elementwise(DType x, DType y, int64_t elements) {
  return {CeilDiv(elements, kSpanElements), {Spans(x, elements)}, {Spans(y, elements)}};
}

template <class C>
std::string Named(const char* what, const C& c) {
  return absl::StrCat(what, " ", NameOf(FormatDType(c.x)), " to ", NameOf(FormatDType(c.y)));
}

const char* ModeOf(Rounding rounding) {
  constexpr const char* kRoundings[] = {"", ", floor", ", ceil", ", trunc", ", ties away"};
  return kRoundings[static_cast<int>(rounding)];
}

const char* MxLayoutOf(const BlockGrid& grid) {
  if (grid.in_pairs) return "";
  return grid.bands_in_pairs ? ", down the columns" : ", in tiles";
}

const char* GlobalScaleOf(const BlockScales& scales) {
  return scales.global_scale == 1 ? "" : ", a global scale";
}

}  // namespace

BlockGrid BlockGrid::Rows(int64_t rows, int64_t columns) {
  return {.rows = rows,
          .columns = columns,
          .block_columns = std::max<int64_t>(columns, 1),
          .blocks_per_band = 1};
}

BlockGrid BlockGrid::Mx(int64_t rows, int64_t columns, int64_t block) {
  BlockGrid grid = MxTiles(1, rows, columns, 1, block);
  grid.in_pairs = true;
  return grid;
}

BlockGrid BlockGrid::MxDown(int64_t batches, int64_t rows, int64_t columns, int64_t block) {
  return {.batches = batches,
          .rows = rows,
          .columns = columns,
          .block_rows = block,
          .blocks_per_band = columns,
          .bands_in_pairs = true};
}

BlockGrid BlockGrid::MxTiles(int64_t batches, int64_t rows, int64_t columns, int64_t block_rows,
                             int64_t block_columns) {
  const int64_t pairs = CeilDiv(columns, 2 * block_columns);
  return {batches, rows, columns, block_rows, block_columns, 2 * pairs};
}

Partition PartitionOf(const Quantize& c) {
  if (!c.nz) return Elementwise(c.x, c.y, c.elements);
  const int64_t strip = c.nz->rows * NzShape::kOutputWidth;
  return {c.nz->experts * (c.nz->columns / NzShape::kOutputWidth),
          {Slicing::Even(c.x, strip)},
          {Slicing::Even(c.y, strip)}};
}

Partition PartitionOf(const Convert& c) { return Elementwise(c.x, c.y, c.elements); }
Partition PartitionOf(const ChannelDequantize& c) { return Elementwise(c.x, c.y, c.elements); }

Partition PartitionOf(const PackScales& c) {
  return {CeilDiv(c.elements, kSpanElements), {}, {Spans(DType::kInt64, c.elements)}};
}

Partition PartitionOf(const FlatQuant& c) {
  const int64_t token = c.rows * c.columns;
  // float16 gets no dot product, so each takes twice as long.
  const int64_t slowdown = c.x == DType::kFloat16 ? 2 : 1;
  return {.units = c.tokens,
          .inputs = {Slicing::Even(c.x, token)},
          .outputs = {Slicing::Even(c.y, token),
                      Slicing::Even(DType::kUint8, c.scale_bytes_per_token())},
          .unit_multiply_adds = token * (c.rows + c.columns) * slowdown};
}

Partition PartitionOf(const BlockQuantize& c) {
  return Blockwise(c.x, c.y, c.scales, &Partition::outputs);
}

Partition PartitionOf(const BlockDequantize& c) {
  return Blockwise(c.x, c.y, c.scales, &Partition::inputs);
}

std::string KindOf(const Quantize& c) {
  return absl::StrCat(Named("quantize", c),
                      c.scaling == Scaling::kDivide ? ", dividing" : ", multiplying",
                      ModeOf(c.rounding), c.nz ? ", NZ" : "");
}

std::string KindOf(const Convert& c) { return Named(c.saturate ? "saturating cast" : "cast", c); }
std::string KindOf(const PackScales& c) {
  return c.round_scale ? "pack scales, rounded" : "pack scales";
}
std::string KindOf(const FlatQuant& c) { return Named("FlatQuant", c); }

std::string KindOf(const BlockQuantize& c) {
  const BlockScales& scales = c.scales;
  if (scales.is_mx())
    return Named("quantize MX blocks of", c) + MxLayoutOf(scales.grid) + ModeOf(c.rounding);
  return absl::StrCat(
      Named(scales.grid.is_by_rows() ? "quantize rows of" : "quantize blocks of", c), ", ",
      NameOf(scales.dtype), " scales", scales.zero_points ? ", zero points" : "",
      c.group_ends.empty() ? "" : ", in groups", GlobalScaleOf(scales));
}

std::string KindOf(const BlockDequantize& c) {
  if (c.scales.is_mx()) return Named("dequantize MX blocks of", c) + MxLayoutOf(c.scales.grid);
  return Named("dequantize blocks of", c) + GlobalScaleOf(c.scales);
}

std::string KindOf(const ChannelDequantize& c) { return Named("dequantize", c); }

}  // namespace quantd
