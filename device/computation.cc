#include "device/computation.h"

#include "absl/strings/str_cat.h"
#include "device/launch.h"

namespace quantd {
namespace {

// A scale, and its code or its zero point.
constexpr int64_t kScratchBytesPerBlock = 8;

Slicing Spans(DType dtype, int64_t elements) {
  return Slicing::Grouped(dtype, kSpanElements, CeilDiv(elements, kSpanElements), elements);
}

Slicing Bands(DType dtype, const BlockGrid& grid) {
  return Slicing::Grouped(dtype, grid.block_rows * grid.columns, grid.bands_per_batch(),
                          grid.rows * grid.columns);
}

Slicing Pairs(DType dtype, const MxGrid& grid) {
  return Slicing::Grouped(dtype, MxGrid::kPair, grid.pairs_per_row(), grid.columns);
}

Partition Elementwise(DType x, DType y, int64_t elements) {
  return {CeilDiv(elements, kSpanElements), {Spans(x, elements)}, {Spans(y, elements)}};
}

template <class C>
std::string Named(const char* what, const C& c) {
  return absl::StrCat(what, " ", NameOf(FormatDType(c.x)), " to ", NameOf(FormatDType(c.y)));
}

}  // namespace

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
  return {c.grid.batches * c.grid.bands_per_batch(),
          {Bands(c.x, c.grid)},
          {Bands(c.y, c.grid), Slicing::Even(c.scale, c.grid.blocks_per_band)},
          kScratchBytesPerBlock * c.grid.blocks_per_band};
}

Partition PartitionOf(const BlockDequantize& c) {
  Partition partition = {c.grid.batches * c.grid.bands_per_batch(),
                         {Bands(c.x, c.grid), Slicing::Even(c.scales, c.grid.blocks_per_band)},
                         {Bands(c.y, c.grid)},
                         kScratchBytesPerBlock * c.grid.blocks_per_band};
  if (c.zero_points)
    partition.inputs.push_back(Slicing::Even(*c.zero_points, c.grid.blocks_per_band));
  return partition;
}

Partition PartitionOf(const MxQuantize& c) {
  return {c.grid.rows * c.grid.pairs_per_row(),
          {Pairs(c.x, c.grid)},
          {Pairs(c.y, c.grid), Slicing::Even(DType::kFloat8E8M0, 2)}};
}

Partition PartitionOf(const MxDequantize& c) {
  return {c.grid.rows * c.grid.pairs_per_row(),
          {Pairs(c.x, c.grid), Slicing::Even(DType::kFloat8E8M0, 2)},
          {Pairs(c.y, c.grid)}};
}

std::string KindOf(const Quantize& c) {
  constexpr const char* kRoundings[] = {"", ", floor", ", ceil", ", trunc"};
  return absl::StrCat(Named("quantize", c),
                      c.scaling == Scaling::kDivide ? ", dividing" : ", multiplying",
                      kRoundings[static_cast<int>(c.rounding)], c.nz ? ", NZ" : "");
}

std::string KindOf(const Convert& c) { return Named(c.saturate ? "saturating cast" : "cast", c); }
std::string KindOf(const PackScales& c) {
  return c.round_scale ? "pack scales, rounded" : "pack scales";
}
std::string KindOf(const FlatQuant& c) { return Named("FlatQuant", c); }

std::string KindOf(const BlockQuantize& c) {
  return absl::StrCat(Named(c.grid.is_by_rows() ? "quantize rows of" : "quantize blocks of", c),
                      ", ", NameOf(c.scale), " scales");
}

std::string KindOf(const BlockDequantize& c) { return Named("dequantize blocks of", c); }
std::string KindOf(const ChannelDequantize& c) { return Named("dequantize", c); }
std::string KindOf(const MxQuantize& c) { return Named("quantize MX blocks of", c); }
std::string KindOf(const MxDequantize& c) { return Named("dequantize MX blocks of", c); }

}  // namespace quantd
