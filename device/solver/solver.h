// The computations of calibration, written once for every device that has an Algebra.
#pragma once

#include <cstdint>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "device/calibration.h"
#include "device/solver/algebra.h"

namespace quantd::solver {

// A launch's tensors, in the algebra's memory.
struct Tensors {
  absl::Span<const uint8_t* const> inputs;
  absl::Span<uint8_t* const> outputs;
};

absl::Status Compute(const TokenProduct& c, const Tensors& tensors, Algebra& algebra);

// Refuses a NaN or an infinity. Any other statistics have a result.
absl::Status Compute(const CalibratedQuantize& c, const Tensors& tensors, Algebra& algebra);

}  // namespace quantd::solver
