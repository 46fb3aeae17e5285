#pragma once

#include <vector>

#include "device/calibration.h"

namespace quantd::solver {

// The scales to try on each block, as Scales in steps.h takes them.
struct Candidates {
  int count = 1;
  std::vector<float> height_factors;
  std::vector<float> depth_factors;
};

// There are fewer than `c` allows where its format has no more that differ.
Candidates CandidatesFor(const CalibratedQuantize& c);

}  // namespace quantd::solver
