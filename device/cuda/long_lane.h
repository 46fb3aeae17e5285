#pragma once

#include <memory>

#include "absl/status/status.h"
#include "device/cuda/calibrator.h"
#include "device/cuda/gpu.h"
#include "device/cuda/lane.h"
#include "device/slab.h"

namespace quantd::cuda {

// Runs calibrations from the host's memory, one at a time, on a lane that no short work waits for.
class LongLane {
 public:
  LongLane(const Gpu& gpu, std::unique_ptr<Lane> lane) : gpu_(gpu), lane_(std::move(lane)) {}
  ~LongLane();

  absl::Status Run(const Launch& launch, const Slab& slab);

  // As Lane's.
  absl::Status Wait() const { return lane_->Wait(); }

 private:
  absl::Status Compute(const Launch& launch, const Slab& slab);

  const Gpu& gpu_;
  const std::unique_ptr<Lane> lane_;
  std::unique_ptr<Calibrator> calibrator_;  // Made at first use.
};

}  // namespace quantd::cuda
