#include "device/quant_matmul.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "device/launch.h"

namespace quantd {
namespace {

// Reading and decoding a weight takes about as long as multiplying it by this many rows.
constexpr int64_t kRowsPerDecoding = 2;

const char* ScalingOf(const QuantMatmul& c) {
  const auto& blocks = c.x2_blocks ? c.x2_blocks : c.x1_blocks;
  if (blocks) return blocks->is_mx() ? ", MX blocks" : ", blocks";
  if (c.has_packed_scale()) return ", packed scales";
  return c.pertoken_scale ? ", scaled by token" : "";
}

}  // namespace

Partition PartitionOf(const QuantMatmul& c) {
  const int64_t rows = std::min(c.rows, QuantMatmul::kBandRows);
  const auto bands = [&](DType dtype, int64_t width) {
    return Slicing::Grouped(dtype, rows * width, c.bands_per_batch(), c.rows * width);
  };
  return {
      .units = c.batches * c.bands_per_batch(),
      .inputs = {bands(c.x1, c.depth)},
      .outputs = {bands(c.y, c.columns)},
      .unit_scratch_bytes = BytesOf(DType::kFloat32, rows * c.depth),
      .unit_multiply_adds = std::min(c.depth * c.columns, kMaxElements / QuantMatmul::kBandRows) *
                            (rows + kRowsPerDecoding)};
}

std::string KindOf(const QuantMatmul& c) {
  return absl::StrCat("multiply ", NameOf(FormatDType(c.x1)), " by ",
                      NameOf(FormatDType(c.x2.spec.dtype)), " to ", NameOf(c.y), ScalingOf(c));
}

}  // namespace quantd
