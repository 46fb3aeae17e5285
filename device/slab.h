#pragma once

#include <atomic>
#include <cstdint>
#include <memory>

#include "absl/container/inlined_vector.h"
#include "absl/strings/cord.h"
#include "device/launch.h"
#include "tensor/buffer.h"

namespace quantd {

// A run of whole units of one launch. Copies share the bytes.
struct Slab {
  int64_t first_unit = 0;
  int64_t num_units = 0;
  // As they came off the wire: in pieces of any size and alignment. A device gathers them once,
  // into the memory that it computes from.
  absl::InlinedVector<absl::Cord, 3> inputs;
  // Uninitialized, of any alignment. A device writes every byte.
  absl::InlinedVector<Buffer, 2> outputs;
  // Nobody reads the outputs until the whole launch is done, so a cache need not keep them.
  bool read_late = false;
  // Set once nobody will read the outputs. A device may then skip what is left, and report success.
  std::shared_ptr<const std::atomic<bool>> abandoned;

  bool is_abandoned() const { return abandoned != nullptr && *abandoned; }
  // Whether each input is in one piece.
  bool is_flat() const;
};

// Returns the part of `slab` that holds `num_units` units from `first_unit`, which counts from the
// start of the launch.
Slab PartOf(const Slab& slab, const Partition& partition, int64_t first_unit, int64_t num_units);

}  // namespace quantd
