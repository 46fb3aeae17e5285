#include "device/slab.h"

#include "absl/algorithm/container.h"

namespace quantd {

bool Slab::is_flat() const {
  return absl::c_all_of(inputs,
                        [](const absl::Cord& input) { return input.TryFlat().has_value(); });
}

Slab PartOf(const Slab& slab, const Partition& partition, int64_t first_unit, int64_t num_units) {
  const int64_t skipped = first_unit - slab.first_unit;
  Slab part = {.first_unit = first_unit,
               .num_units = num_units,
               .read_late = slab.read_late,
               .abandoned = slab.abandoned};
  for (size_t i = 0; i < slab.inputs.size(); ++i) {
    const Slicing& slicing = partition.inputs[i];
    part.inputs.push_back(slab.inputs[i].Subcord(slicing.SizeOf(slab.first_unit, skipped),
                                                 slicing.SizeOf(first_unit, num_units)));
  }
  for (size_t i = 0; i < slab.outputs.size(); ++i) {
    const Slicing& slicing = partition.outputs[i];
    part.outputs.push_back(slab.outputs[i].Slice(slicing.SizeOf(slab.first_unit, skipped),
                                                 slicing.SizeOf(first_unit, num_units)));
  }
  return part;
}

}  // namespace quantd
