#include "device/solver/candidates.h"

#include <algorithm>
#include <cmath>

#include "base/math.h"
#include "device/solver/steps.h"

namespace quantd::solver {
namespace {

// What a block's largest magnitude may be multiplied by.
struct Range {
  // Steps by an irrational share of the range, so that any number of points covers it evenly.
  float Point(int index, double share) const {
    return static_cast<float>(least * std::pow(most / least, std::fmod(0.5 + index * share, 1)));
  }

  double least;
  double most;
};

// The golden ratio spreads points best on a line, and the plastic ratio's powers on a plane.
constexpr double kLineShare = 0.6180339887;
constexpr double kPlaneShares[] = {0.7548776662, 0.5698402910};

// Clipping pays for integers, and more so in few bits and in large blocks. A float's error hardly
// depends on its scale, so there the search only looks for a lucky fit.
Range RangeFor(const BlockQuantize& format) {
  const BlockGrid& grid = format.scales.grid;
  const bool is_large = grid.block_rows * grid.block_columns > kWidestPanel;
  if (BitsOf(format.y) == 8) {
    if (!IsInteger(format.y)) return {1, 2};
    return is_large ? Range{0.6, 1} : Range{0.97, 1.03};
  }
  if (is_large) return {0.3, 1.05};
  if (!IsInteger(format.y)) return {0.75, 1.6};
  return format.scales.zero_points ? Range{0.78, 1.05} : Range{0.72, 1.06};
}

}  // namespace

Candidates CandidatesFor(const CalibratedQuantize& c) {
  const BlockScales& scales = c.format.scales;
  const int64_t distinct = scales.is_mx()                       ? 3
                           : scales.dtype == DType::kFloat8E4M3 ? 16
                                                                : c.candidates;
  Candidates candidates = {.count = static_cast<int>(std::min(c.candidates, distinct))};
  candidates.height_factors.assign(RoundUp(candidates.count, kCandidatesAtOnce), 1);
  candidates.depth_factors = candidates.height_factors;
  const Range range = RangeFor(c.format);
  for (int i = 1; i < candidates.count; ++i) {
    float& height = candidates.height_factors[i];
    if (scales.is_mx()) {
      height = i == 1 ? 0.5 : 2;
    } else if (scales.zero_points) {
      height = range.Point(i, kPlaneShares[0]);
      candidates.depth_factors[i] = range.Point(i, kPlaneShares[1]);
    } else {
      // A negative scale gives the spare code, such as -8, to the positive weights.
      const bool is_negative = c.negative_scales && i % 2 == 1;
      height = range.Point(i, kLineShare) * (is_negative ? -1.0F : 1.0F);
    }
  }
  return candidates;
}

}  // namespace quantd::solver
