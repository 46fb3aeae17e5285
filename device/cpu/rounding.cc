#include "device/cpu/rounding.h"

#include <algorithm>

#include "device/solver/scalar_rounding.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "device/cpu/rounding.cc"
#include "hwy/foreach_target.h"
// Each pass over this file includes these again.
#include "device/cpu/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace quantd::cpu::HWY_NAMESPACE {
namespace {

using hn::MulAdd;
using scalar::Reach;
using solver::kWidestPanel;

#define QUANTD_LANE_FN HWY_INLINE
#define QUANTD_UNROLL HWY_UNROLL(4)
#include "device/solver/rounding-inl.h"
#undef QUANTD_UNROLL
#undef QUANTD_LANE_FN

constexpr int kVector = static_cast<int>(kLanes);
constexpr int kMostWays = 4;
static_assert(solver::kCandidatesAtOnce % (kMostWays * kVector) == 0);

template <class Format>
HWY_NOINLINE Candidate CandidatesFrom(const solver::Scales& scales, Reach reach, int first) {
  return CandidateFor<Format>(scales, reach.height, reach.depth,
                              hn::LoadU(kFloats, scales.height_factors + first),
                              hn::LoadU(kFloats, scales.depth_factors + first));
}

template <class Vector>
auto LaneOf(const Vector& vector, int lane) {
  hn::TFromV<Vector> value;
  std::memcpy(&value, reinterpret_cast<const char*>(&vector) + lane * sizeof(value), sizeof(value));
  return value;
}

// The earliest candidate with the least loss so far.
struct Best {
  // Returns the lane that is the best from now on, or -1.
  int Offer(const Candidate& candidates, const Floats& losses) {
    int winner = -1;
    for (int lane = 0; lane < kVector; ++lane) {
      if (is_set && !(LaneOf(losses, lane) < loss)) continue;
      is_set = true;
      loss = LaneOf(losses, lane);
      winner = lane;
    }
    if (winner >= 0) {
      chosen = {LaneOf(candidates.code, winner), LaneOf(candidates.step, winner),
                LaneOf(candidates.zero_point, winner)};
    }
    return winner;
  }

  bool is_set = false;
  float loss = 0;
  scalar::Candidate chosen = {};
};

template <class Format>
void SearchBandOf(const solver::ScaleSearch& search, int64_t band) {
  const auto& [scales, weights, importance] = search;
  const int64_t top = band * scales.block_rows;
  const int64_t bottom = std::min(top + scales.block_rows, weights.rows);
  for (int64_t left = 0; left < weights.columns; left += scales.block_columns) {
    const int64_t width = std::min(scales.block_columns, weights.columns - left);
    Reach reach = {};
    for (int64_t row = top; row < bottom; ++row) reach.Include(weights.Row(row) + left, width);
    Best best;
    for (int first = 0; first < scales.candidates; first += kVector) {
      const Candidate candidates = CandidatesFrom<Format>(scales, reach, first);
      Floats losses = Splat(0.0F);
      for (int64_t row = top; row < bottom; ++row) {
        losses = losses + LossOfNearest<Format>(candidates, weights.Row(row) + left,
                                                importance + left, width);
      }
      best.Offer(candidates, losses);
    }
    scales.Store(scales.IndexOf(top, left / scales.block_columns), best.chosen.code,
                 best.chosen.zero_point);
  }
}

// What a row should come to, after the errors of the panels and the rows that were rounded before.
void FindTargets(const solver::PanelRounding& panel, int64_t row, float* targets) {
  const int64_t top = row - row % panel.coupled_rows;
  const int64_t bottom = std::min(top + panel.coupled_rows, panel.weights.rows);
  const int64_t width = panel.weights.columns;
  std::copy_n(panel.shifts.Row(row), kWidestPanel, targets);
  for (int64_t column = 0; row + 1 < bottom && column < width; column += kMostWays * kVector) {
    const float* const feedback = panel.row_factors.Row(row);
    Floats sums[kMostWays];
    for (Floats& sum : sums) sum = Splat(0.0F);
    for (int64_t done = row + 1; done < bottom; ++done) {
      HWY_UNROLL(4)
      for (int64_t way = 0; way < kMostWays; ++way) {
        sums[way] = MulAdd(hn::LoadU(kFloats, panel.shifts.Row(done) + column + way * kVector),
                           Splat(feedback[done - top]), sums[way]);
      }
    }
    for (int64_t way = 0; way < kMostWays; ++way) {
      float* const at = targets + column + way * kVector;
      hn::StoreU(hn::LoadU(kFloats, at) + sums[way] / Splat(feedback[row - top]), kFloats, at);
    }
  }
  for (int64_t column = 0; column < width; ++column)
    targets[column] += panel.weights.Row(row)[column];
}

template <class Format, int kWays>
void RoundRow(const solver::PanelRounding& panel, int64_t row) {
  const solver::Scales& scales = panel.scales;
  const auto width = static_cast<int>(panel.weights.columns);
  const int64_t index = scales.IndexOf(panel.rows[row], panel.block);
  float targets[kWidestPanel];
  FindTargets(panel, row, targets);
  Reach reach = {};
  reach.Include(targets, width);

  Best best;
  float values[kWidestPanel] = {};
  const int count = panel.chooses_scales ? scales.candidates : 1;
  for (int first = 0; first < count; first += kWays * kVector) {
    Candidate candidates[kWays];
    for (int way = 0; way < kWays; ++way) {
      if (panel.chooses_scales) {
        candidates[way] = CandidatesFrom<Format>(scales, reach, first + way * kVector);
      } else {
        const scalar::Candidate stored = scalar::StoredCandidate(scales, index);
        candidates[way] = {Splat(stored.code), Splat(stored.step), Splat(stored.zero_point)};
      }
    }
    Floats errors[kWidestPanel * kWays];
    Floats losses[kWays];
    RoundWithFeedback<Format, kWays, kWays>(candidates, targets, width, panel.column_factor, errors,
                                            losses);
    for (int way = 0; way < kWays; ++way) {
      const int lane = best.Offer(candidates[way], losses[way]);
      for (int column = 0; lane >= 0 && column < width; ++column)
        values[column] = targets[column] - LaneOf(errors[column * kWays + way], lane);
    }
  }
  if (panel.chooses_scales) scales.Store(index, best.chosen.code, best.chosen.zero_point);
  for (int column = 0; column < width; ++column)
    scalar::Settle<Format>(panel, row, column, best.chosen, values[column]);
}

using BandFn = void (*)(const solver::ScaleSearch&, int64_t);
using RowFn = void (*)(const solver::PanelRounding&, int64_t);

BandFn PickSearch(DType y) {
  return WithFormat(solver::CodeFormats{}, y,
                    []<class Format>(Format) -> BandFn { return SearchBandOf<Format>; });
}

RowFn PickRounding(DType y, int candidates) {
  return WithFormat(solver::CodeFormats{}, y, [=]<class Format>(Format) -> RowFn {
    return candidates > kVector ? RoundRow<Format, kMostWays> : RoundRow<Format, 1>;
  });
}

}  // namespace
}  // namespace quantd::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace quantd::cpu {

HWY_EXPORT(PickSearch);
HWY_EXPORT(PickRounding);

void SearchBand(const solver::ScaleSearch& search, int64_t band) {
  HWY_DYNAMIC_DISPATCH(PickSearch)(search.scales.y)(search, band);
}

void RoundRows(const solver::PanelRounding& panel, int64_t first, int64_t count) {
  const auto round_row = HWY_DYNAMIC_DISPATCH(PickRounding)(
      panel.scales.y, panel.chooses_scales ? panel.scales.candidates : 1);
  for (int64_t row = first + count - 1; row >= first; --row) round_row(panel, row);
}

}  // namespace quantd::cpu
#endif
