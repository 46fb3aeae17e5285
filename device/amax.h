#pragma once

#include <algorithm>
#include <cstdint>
#include <string>

#include "base/math.h"
#include "device/launch.h"

namespace quantd {

// The largest magnitude in each run of elements, or NaN if it has one. Slices x; writes a float32
// for each unit, which is a run. A tensor without elements has one empty run.
struct RunAmax {
  static constexpr int64_t kRunElements = 16 * kKiB;

  DType x = DType::kFloat32;
  int64_t elements = 0;
};

inline Partition PartitionOf(const RunAmax& c) {
  const int64_t runs = std::max<int64_t>(CeilDiv(c.elements, RunAmax::kRunElements), 1);
  return {runs,
          {Slicing::Grouped(c.x, std::min(RunAmax::kRunElements, c.elements), runs, c.elements)},
          {Slicing::Even(DType::kFloat32, 1)}};
}

inline std::string KindOf(const RunAmax& c) { return std::string("amax of ") + NameOf(c.x); }

}  // namespace quantd
