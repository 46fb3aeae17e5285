#include "device/calibration.h"

#include "absl/strings/str_cat.h"
#include "device/launch.h"

namespace quantd {
namespace {

Slicing Floats(int64_t rows, int64_t columns) {
  return Slicing::Even(DType::kFloat32, rows * columns);
}

}  // namespace

Partition PartitionOf(const TokenProduct& c) {
  Partition partition = {.units = 1,
                         .inputs = {Slicing::Even(c.x, c.tokens * c.x_columns)},
                         .outputs = {Floats(c.rows(), c.x_columns)},
                         .is_long = true};
  if (c.y_columns) partition.inputs.push_back(Slicing::Even(c.x, c.tokens * *c.y_columns));
  if (c.has_total) partition.inputs.push_back(partition.outputs[0]);
  return partition;
}

Partition PartitionOf(const CalibratedQuantize& c) {
  const BlockQuantize& format = c.format;
  const int64_t weights = c.rows() * c.columns();
  const int64_t blocks = format.scales.grid.bands_per_batch() * format.scales.grid.blocks_per_band;
  // Two float32 copies of the weights, a byte for each code, and a few narrow panels.
  Partition partition = {
      .units = 1,
      .inputs = {Slicing::Even(format.x, weights)},
      .outputs = {Slicing::Even(format.y, weights), Slicing::Even(format.scales.dtype, blocks)},
      .unit_scratch_bytes = 9 * weights + kKiB * (c.rows() + c.columns()),
      .is_long = true};
  if (format.scales.zero_points)
    partition.outputs.push_back(Slicing::Even(*format.scales.zero_points, blocks));
  const auto add_factored = [&](int64_t rows, int64_t columns) {
    partition.inputs.push_back(Floats(rows, columns));
    partition.unit_scratch_bytes += partition.inputs.back().unit_bytes;
  };
  if (c.has_gram) add_factored(c.columns(), c.columns());
  using enum CalibratedQuantize::Cross;
  if (c.cross != kNone)
    partition.inputs.push_back(Floats(c.cross == kOfInputs ? c.columns() : c.rows(), c.columns()));
  if (c.coupled_rows > 0) add_factored(c.rows(), c.coupled_rows);
  return partition;
}

std::string KindOf(const TokenProduct& c) {
  return absl::StrCat("products of ", NameOf(c.x), " tokens");
}

std::string KindOf(const CalibratedQuantize& c) {
  return absl::StrCat("calibrate to ", NameOf(FormatDType(c.format.y)));
}

}  // namespace quantd
