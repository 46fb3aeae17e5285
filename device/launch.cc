#include "device/launch.h"

#include <algorithm>
#include <utility>

#include "absl/types/span.h"

namespace quantd {
namespace {

int64_t UnitBytes(absl::Span<const Slicing> tensors) {
  int64_t bytes = 0;
  for (const Slicing& slicing : tensors) bytes += slicing.unit_bytes;
  return bytes;
}

}  // namespace

Slicing Slicing::Even(DType dtype, int64_t unit_elements) {
  return Grouped(dtype, unit_elements, 1, unit_elements);
}

Slicing Slicing::Grouped(DType dtype, int64_t unit_elements, int64_t units,
                         int64_t group_elements) {
  return {.unit_bytes = BytesOf(dtype, unit_elements),
          .units_per_group = std::max<int64_t>(units, 1),
          .group_bytes = BytesOf(dtype, group_elements)};
}

int64_t Partition::unit_input_bytes() const { return UnitBytes(inputs); }
int64_t Partition::unit_output_bytes() const { return UnitBytes(outputs); }

int64_t Partition::UnitsWithin(int64_t bytes) const {
  const int64_t unit = std::max({unit_input_bytes(), unit_output_bytes(), int64_t{1}});
  return std::max<int64_t>(bytes / unit, 1);
}

Launch MakeLaunch(Computation computation) {
  Partition partition = computation.partition();
  if (partition.unit_output_bytes() == 0) partition.units = 0;
  return {std::move(computation), std::move(partition)};
}

}  // namespace quantd
