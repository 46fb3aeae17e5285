#include "device/launch.h"

#include <algorithm>
#include <utility>

#include "absl/types/span.h"

namespace quantd {
namespace {

// A scale, and its code or its zero point.
constexpr int64_t kScratchBytesPerBlock = 8;

// Units of one size.
Slicing Even(DType dtype, int64_t unit_elements) {
  const int64_t bytes = BytesOf(dtype, unit_elements);
  return {.unit_bytes = bytes, .units_per_group = 1, .group_bytes = bytes};
}

Slicing Grouped(DType dtype, int64_t unit_elements, int64_t units, int64_t group_elements) {
  return {.unit_bytes = BytesOf(dtype, unit_elements),
          .units_per_group = std::max<int64_t>(units, 1),
          .group_bytes = BytesOf(dtype, group_elements)};
}

Slicing Spans(DType dtype, int64_t elements) {
  return Grouped(dtype, kSpanElements, CeilDiv(elements, kSpanElements), elements);
}

Slicing Bands(DType dtype, const BlockGrid& grid) {
  return Grouped(dtype, grid.block_rows * grid.columns, grid.bands_per_batch(),
                 grid.rows * grid.columns);
}

Slicing Pairs(DType dtype, const MxGrid& grid) {
  return Grouped(dtype, MxGrid::kPair, grid.pairs_per_row(), grid.columns);
}

Partition Elementwise(DType x, DType y, int64_t elements) {
  return {CeilDiv(elements, kSpanElements), {Spans(x, elements)}, {Spans(y, elements)}};
}

Partition Split(const Quantize& c) {
  if (!c.nz) return Elementwise(c.x, c.y, c.elements);
  const int64_t strip = c.nz->rows * NzShape::kOutputWidth;
  return {c.nz->experts * (c.nz->columns / NzShape::kOutputWidth),
          {Even(c.x, strip)},
          {Even(c.y, strip)}};
}

Partition Split(const Convert& c) { return Elementwise(c.x, c.y, c.elements); }
Partition Split(const ChannelDequantize& c) { return Elementwise(c.x, c.y, c.elements); }

Partition Split(const PackScales& c) {
  return {CeilDiv(c.elements, kSpanElements), {}, {Spans(DType::kInt64, c.elements)}};
}

Partition Split(const FlatQuant& c) {
  const int64_t token = c.rows * c.columns;
  return {c.tokens,
          {Even(c.x, token)},
          {Even(c.y, token), Even(DType::kUint8, c.scale_bytes_per_token())}};
}

Partition Split(const BlockQuantize& c) {
  return {c.grid.batches * c.grid.bands_per_batch(),
          {Bands(c.x, c.grid)},
          {Bands(c.y, c.grid), Even(c.scale, c.grid.blocks_per_band)},
          kScratchBytesPerBlock * c.grid.blocks_per_band};
}

Partition Split(const BlockDequantize& c) {
  Partition partition = {c.grid.batches * c.grid.bands_per_batch(),
                         {Bands(c.x, c.grid), Even(c.scales, c.grid.blocks_per_band)},
                         {Bands(c.y, c.grid)},
                         kScratchBytesPerBlock * c.grid.blocks_per_band};
  if (c.zero_points) partition.inputs.push_back(Even(*c.zero_points, c.grid.blocks_per_band));
  return partition;
}

Partition Split(const MxQuantize& c) {
  return {c.grid.rows * c.grid.pairs_per_row(),
          {Pairs(c.x, c.grid)},
          {Pairs(c.y, c.grid), Even(DType::kFloat8E8M0, 2)}};
}

Partition Split(const MxDequantize& c) {
  return {c.grid.rows * c.grid.pairs_per_row(),
          {Pairs(c.x, c.grid), Even(DType::kFloat8E8M0, 2)},
          {Pairs(c.y, c.grid)}};
}

int64_t UnitBytes(absl::Span<const Slicing> tensors) {
  int64_t bytes = 0;
  for (const Slicing& slicing : tensors) bytes += slicing.unit_bytes;
  return bytes;
}

}  // namespace

int64_t Partition::unit_input_bytes() const { return UnitBytes(inputs); }
int64_t Partition::unit_output_bytes() const { return UnitBytes(outputs); }

int64_t Partition::UnitsWithin(int64_t bytes) const {
  const int64_t unit = std::max({unit_input_bytes(), unit_output_bytes(), int64_t{1}});
  return std::max<int64_t>(bytes / unit, 1);
}

Partition PartitionOf(const Computation& computation) {
  Partition partition = std::visit([](const auto& c) { return Split(c); }, computation);
  if (partition.unit_output_bytes() == 0) partition.units = 0;
  return partition;
}

Launch MakeLaunch(Computation computation) {
  Partition partition = PartitionOf(computation);
  return {std::move(computation), std::move(partition)};
}

}  // namespace quantd
