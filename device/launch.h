#pragma once

#include <cstdint>

#include "absl/container/inlined_vector.h"
#include "device/computation.h"

namespace quantd {

// Where each unit lies in one tensor. Units come in groups, such as the bands of one matrix, and
// the last of a group may be short.
struct Slicing {
  int64_t unit_bytes = 0;
  int64_t units_per_group = 1;
  int64_t group_bytes = 0;

  int64_t OffsetOf(int64_t unit) const {
    return unit / units_per_group * group_bytes + unit % units_per_group * unit_bytes;
  }
  int64_t SizeOf(int64_t first_unit, int64_t num_units) const {
    return OffsetOf(first_unit + num_units) - OffsetOf(first_unit);
  }
  // How many units end within the first `bytes`. Not for empty units.
  int64_t UnitsEndingBy(int64_t bytes) const {
    return bytes / group_bytes * units_per_group + bytes % group_bytes / unit_bytes;
  }
};

// How a computation splits into units, any run of which can be computed alone.
struct Partition {
  int64_t units = 0;  // None if every output is empty.
  absl::InlinedVector<Slicing, 3> inputs;
  absl::InlinedVector<Slicing, 2> outputs;
  // The float32 values and codes that computing one unit may hold on the side.
  int64_t unit_scratch_bytes = 0;

  // The most bytes that one unit reads, and writes.
  int64_t unit_input_bytes() const;
  int64_t unit_output_bytes() const;

  // How many units keep both the input and the output within `bytes`. At least one.
  int64_t UnitsWithin(int64_t bytes) const;
};

// Depends on the shapes alone, so the resident values may be filled in later.
Partition PartitionOf(const Computation& computation);

// A pure function from input bytes to output bytes, which any device that claims it can run.
struct Launch {
  Computation computation;
  Partition partition;
};

Launch MakeLaunch(Computation computation);

}  // namespace quantd
