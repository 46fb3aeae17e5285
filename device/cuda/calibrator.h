// The computations of calibration on a GPU.
#pragma once

#include <cstdint>
#include <memory>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "device/cuda/algebra.h"
#include "device/launch.h"
#include "device/solver/solver.h"

namespace quantd::cuda {

using Calibrations = ComputationTable<TokenProduct, CalibratedQuantize>;

// As Device::Claim, for one of those. The first call loads the libraries.
absl::Status ClaimCalibration(const Launch& launch);

// What is kept from one call to the next. It serves one call at a time, on one GPU, which must be
// the calling thread's.
class Calibrator {
 public:
  Calibrator() = default;
  Calibrator(const Calibrator&) = delete;
  Calibrator& operator=(const Calibrator&) = delete;
  // Waits for the GPU, without a limit.
  ~Calibrator();

  // Enqueues a claimed launch, on tensors of any alignment in the GPU's memory. It waits wherever
  // the solver reads a result, which a TokenProduct never does. Returns the multiply-adds that it
  // has not waited for.
  absl::StatusOr<double> Enqueue(const Launch& launch, const solver::Tensors& tensors,
                                 const Queue& queue);

 private:
  std::unique_ptr<Dense> dense_;
  uint8_t* pinned_ = nullptr;
};

}  // namespace quantd::cuda
