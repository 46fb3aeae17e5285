// The solver's inner loops on one candidate at a time, for host code and for CUDA threads.
#pragma once

#include <cmath>

#include "device/scalar_rules.h"
#include "device/solver/steps.h"

namespace quantd::scalar {

QUANTD_SCALAR_FN float MulAdd(float a, float b, float c) { return fmaf(a, b, c); }

#define QUANTD_LANE_FN QUANTD_SCALAR_FN
#define QUANTD_UNROLL
#include "device/solver/rounding-inl.h"
#undef QUANTD_UNROLL
#undef QUANTD_LANE_FN

// How far some weights reach above zero, and below it. It has no initializers, so that it can lie
// in a GPU's shared memory.
struct Reach {
  QUANTD_SCALAR_FN void Include(float weight) {
    height = Max(height, weight);
    depth = Max(depth, -weight);
  }

  QUANTD_SCALAR_FN void Include(const float* weights, int64_t count) {
    for (int64_t i = 0; i < count; ++i) Include(weights[i]);
  }

  float height;
  float depth;
};

QUANTD_SCALAR_FN Candidate StoredCandidate(const solver::Scales& scales, int64_t index) {
  const uint32_t code = scales.CodeAt(index);
  return {code, StepOf(scales, code), scales.ZeroPointAt(index)};
}

// Records that a weight of a panel was rounded to `value`.
template <class Format>
QUANTD_SCALAR_FN void Settle(const solver::PanelRounding& panel, int64_t row, int column,
                             const Candidate& chosen, float value) {
  const uint32_t code = CodeOf<Format>(chosen, value);
  panel.codes[panel.rows[row] * panel.codes_stride + panel.columns[column]] = code;
  float& weight = panel.weights.Row(row)[column];
  weight -= ValueOf<Format>(chosen, code);
  panel.shifts.Row(row)[column] += weight;
}

}  // namespace quantd::scalar
