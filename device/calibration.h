// The computations of calibration. Each is one unit, so all its tensors are sliced and arrive
// whole.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "device/computation.h"

namespace quantd {

// total + yᵀx, or xᵀx without y. Slices x, then any y and any total; writes the float32 sum.
struct TokenProduct {
  DType x = DType::kBFloat16;
  int64_t tokens = 0;
  int64_t x_columns = 0;
  std::optional<int64_t> y_columns;
  bool has_total = false;

  int64_t rows() const { return y_columns.value_or(x_columns); }
};

// Chooses the scales and codes of one matrix for the least error in its layer's output. Slices x
// and then the float32 statistics that it has, in the order below; writes what `format` does.
struct CalibratedQuantize {
  static constexpr int64_t kMostCandidates = 1024;

  // What the layer should have given is known from its float inputs, or from its outputs.
  enum class Cross : uint8_t { kNone, kOfInputs, kOfOutputs };

  BlockQuantize format;
  int64_t candidates = 1;  // The first is the scale that `format` alone would choose.
  bool negative_scales = false;

  bool has_gram = false;  // [columns, columns]
  Cross cross = Cross::kNone;
  int64_t coupled_rows = 0;  // The columns of output_gram, if it is given.

  // What is added to gram's diagonal, times its mean: while rounding, and in the regression.
  float damping = 0;
  float cross_damping = 0;
  // What is added to a diagonal, times itself: to gram's while rounding, and to output_gram's.
  float diagonal_damping = 0;
  float output_damping = 0;

  int64_t rows() const { return format.scales.grid.rows; }
  int64_t columns() const { return format.scales.grid.columns; }
};

Partition PartitionOf(const TokenProduct& c);
Partition PartitionOf(const CalibratedQuantize& c);

std::string KindOf(const TokenProduct& c);
std::string KindOf(const CalibratedQuantize& c);

}  // namespace quantd
