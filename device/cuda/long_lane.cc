#include "device/cuda/long_lane.h"

#include <chrono>
#include <tuple>
#include <utility>
#include <vector>

#include "base/status_macros.h"

namespace quantd::cuda {
namespace {

// Multiply-adds in a second: under a twentieth of what the weakest GPU that we take can do.
constexpr double kSlowestRate = 1e11;

}  // namespace

LongLane::~LongLane() {
  if (calibrator_ == nullptr) return;
  gpu_.Select().IgnoreError();
  // Releasing it waits for the GPU without a limit, so a hung one keeps it.
  if (absl::IsDeadlineExceeded(Wait())) std::ignore = calibrator_.release();
}

absl::Status LongLane::Run(const Launch& launch, const Slab& slab) {
  const absl::Status status = Compute(launch, slab);
  return absl::IsCancelled(status) ? absl::OkStatus() : status;
}

absl::Status LongLane::Compute(const Launch& launch, const Slab& slab) {
  QUANTD_RETURN_IF_ERROR(gpu_.Select());
  std::vector<DeviceMemory> memory;
  const Queue queue = {
      .stream = lane_->stream(),
      .allocate = [&](int64_t bytes) -> absl::StatusOr<uint8_t*> {
        QUANTD_ASSIGN_OR_RETURN(DeviceMemory allocated, gpu_.Allocate(bytes, lane_->stream()));
        return memory.emplace_back(std::move(allocated)).get();
      },
      .wait = [&](double multiply_adds) -> absl::Status {
        QUANTD_RETURN_IF_ERROR(
            lane_->Wait(std::chrono::duration<double>(multiply_adds / kSlowestRate)));
        return slab.is_abandoned() ? absl::CancelledError() : absl::OkStatus();
      }};

  std::vector<const uint8_t*> inputs;
  for (const absl::Cord& input : slab.inputs) {
    QUANTD_ASSIGN_OR_RETURN(Residents uploaded, lane_->Upload({input}));
    inputs.push_back(memory.emplace_back(std::move(uploaded.memory)).get());
  }
  std::vector<uint8_t*> outputs;
  for (const Buffer& output : slab.outputs) {
    QUANTD_ASSIGN_OR_RETURN(outputs.emplace_back(),
                            queue.allocate(RoundUp(output.size(), kDenseAlignment)));
  }
  if (calibrator_ == nullptr) calibrator_ = std::make_unique<Calibrator>();
  QUANTD_ASSIGN_OR_RETURN(const double multiply_adds,
                          calibrator_->Enqueue(launch, {inputs, outputs}, queue));
  QUANTD_RETURN_IF_ERROR(queue.wait(multiply_adds));
  for (size_t i = 0; i < outputs.size(); ++i)
    QUANTD_RETURN_IF_ERROR(lane_->Download(outputs[i], slab.outputs[i]));
  return absl::OkStatus();
}

}  // namespace quantd::cuda
