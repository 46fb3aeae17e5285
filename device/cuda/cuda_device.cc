#include "device/cuda/cuda_device.h"

#include <algorithm>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "base/log.h"
#include "base/process_limits.h"
#include "base/status_macros.h"
#include "device/cuda/gpu.h"
#include "device/cuda/lane.h"
#include "device/cuda/long_lane.h"
#include "device/cuda/routing.h"
#include "device/run_in_parts.h"
#include "device/worker_pool.h"

namespace quantd {
namespace cuda {
namespace {

// Lets the padding between a part's arrays travel in the same copy.
constexpr int64_t kStagingSlack = 4 * kKiB;

class CudaDevice final : public Device {
 public:
  CudaDevice(DeviceInfo info, int64_t total_bytes, int64_t part_bytes, std::unique_ptr<Gpu> gpu,
             std::vector<std::unique_ptr<Lane>> lanes, std::unique_ptr<Lane> long_lane)
      : info_(std::move(info)),
        total_bytes_(total_bytes),
        part_bytes_(part_bytes),
        gpu_(std::move(gpu)),
        lanes_(std::move(lanes)),
        long_lane_(*gpu_, std::move(long_lane)),
        workers_(static_cast<int>(lanes_.size())) {}

  const DeviceInfo& info() const override { return info_; }
  MemoryUse memory_use() const override { return {gpu_->reserved_bytes(), total_bytes_}; }
  absl::Status Claim(const Launch& launch) const override { return cuda::Claim(launch); }
  absl::StatusOr<std::unique_ptr<Kernel>> Prepare(std::shared_ptr<const Launch> launch) override;

  // Succeeds once hung work has ended. After an error that CUDA calls sticky, only a new process
  // can use the GPU again, and this keeps returning that error.
  absl::Status Reset() override {
    QUANTD_RETURN_IF_ERROR(gpu_->Select());
    for (const auto& lane : lanes_) QUANTD_RETURN_IF_ERROR(lane->Wait());
    QUANTD_RETURN_IF_ERROR(long_lane_.Wait());
    const std::lock_guard lock(mutex_);
    fault_ = absl::OkStatus();
    return absl::OkStatus();
  }

  // Computes each part of `slab` with `run(lane, part)`.
  template <class Run>
  void Submit(const Partition& partition, Slab slab, Run run, Kernel::Done done) {
    RunInParts(
        workers_, partition, std::move(slab), part_bytes_,
        [this, run](const Slab& part, int worker) {
          return UnlessFaulted([&] { return run(*lanes_[worker], part); });
        },
        std::move(done));
  }

  void SubmitLong(const Launch& launch, Slab slab, Kernel::Done done) {
    RunInParts(
        long_worker_, launch.partition, std::move(slab), part_bytes_,
        [this, &launch](const Slab& whole, int /*worker*/) {
          return UnlessFaulted([&] { return long_lane_.Run(launch, whole); });
        },
        std::move(done));
  }

 private:
  // Spares the queued parts a timeout each.
  absl::Status UnlessFaulted(absl::FunctionRef<absl::Status()> run) {
    QUANTD_RETURN_IF_ERROR(fault());
    absl::Status status = run();
    if (IsFault(status)) {
      const std::lock_guard lock(mutex_);
      fault_.Update(status);
    }
    return status;
  }

  absl::Status fault() {
    const std::lock_guard lock(mutex_);
    return fault_;
  }

  const DeviceInfo info_;
  const int64_t total_bytes_;
  const int64_t part_bytes_;
  const std::unique_ptr<Gpu> gpu_;
  const std::vector<std::unique_ptr<Lane>> lanes_;  // One for each worker.
  LongLane long_lane_;
  std::mutex mutex_;
  absl::Status fault_;
  // Last, so that their tasks end before the rest goes.
  WorkerPool workers_;
  WorkerPool long_worker_{1};
};

class CudaKernel final : public Kernel {
 public:
  CudaKernel(CudaDevice& device, std::shared_ptr<const Launch> launch)
      : device_(device), launch_(std::move(launch)) {}

  void Submit(Slab slab, Done done) override {
    if (Calibrations::Has(launch_->computation))
      return device_.SubmitLong(*launch_, std::move(slab), std::move(done));
    device_.Submit(
        launch_->partition, std::move(slab),
        [this](Lane& lane, const Slab& part) -> absl::Status {
          QUANTD_ASSIGN_OR_RETURN(const DeviceArrays residents, ResidentsThrough(lane));
          return lane.Run(*launch_, residents, part);
        },
        std::move(done));
  }

 private:
  // The first part to get here uploads them.
  absl::StatusOr<DeviceArrays> ResidentsThrough(Lane& lane) {
    const std::lock_guard lock(mutex_);
    if (!residents_ || absl::IsResourceExhausted(residents_->status())) {
      residents_ = lane.Prepare(launch_->computation);
    }
    QUANTD_RETURN_IF_ERROR(residents_->status());
    return (*residents_)->arrays;
  }

  CudaDevice& device_;
  const std::shared_ptr<const Launch> launch_;
  std::mutex mutex_;
  std::optional<absl::StatusOr<Residents>> residents_;
};

absl::StatusOr<std::unique_ptr<Kernel>> CudaDevice::Prepare(std::shared_ptr<const Launch> launch) {
  return std::make_unique<CudaKernel>(*this, std::move(launch));
}

int LaneCount(const CudaOptions& options) {
  if (options.lanes > 0) return options.lanes;
  // One core copies at a fraction of the bus's speed, and a lane waits for half of its time.
  return std::clamp(2 * CoreLimit(), 4, 32);
}

absl::StatusOr<std::unique_ptr<Device>> OpenDevice(int ordinal, const CudaOptions& options) {
  cudaDeviceProp chip = {};
  QUANTD_RETURN_IF_ERROR(Check(cudaGetDeviceProperties(&chip, ordinal), "reading its properties"));
  DeviceInfo info = {
      .kind = "cuda",
      .name = absl::StrFormat("cuda:%d", ordinal),
      .description = absl::StrFormat("%s, sm_%d%d", chip.name, chip.major, chip.minor)};
  if (chip.major < kOldestComputeCapability) {
    return absl::UnimplementedError(
        absl::StrFormat("%s is older than sm_%d0", info.description, kOldestComputeCapability));
  }
  QUANTD_ASSIGN_OR_RETURN(std::unique_ptr<Gpu> gpu, Gpu::Open(ordinal));
  std::vector<std::unique_ptr<Lane>> lanes(LaneCount(options));
  // Results leave in order, so as many again are finished and wait for an earlier one.
  info.slabs_to_fill = 2 * std::ssize(lanes);
  const auto open_lane = [&] {
    return Lane::Open(*gpu, options.part_bytes + kStagingSlack, options.timeout);
  };
  for (auto& lane : lanes) {
    QUANTD_ASSIGN_OR_RETURN(lane, open_lane());
  }
  QUANTD_ASSIGN_OR_RETURN(std::unique_ptr<Lane> long_lane, open_lane());
  return std::make_unique<CudaDevice>(std::move(info), chip.totalGlobalMem, options.part_bytes,
                                      std::move(gpu), std::move(lanes), std::move(long_lane));
}

}  // namespace
}  // namespace cuda

absl::StatusOr<Devices> OpenCudaDevices(const CudaOptions& options) {
  int driver_version = 0;
  if (cudaDriverGetVersion(&driver_version) != cudaSuccess || driver_version == 0) {
    return absl::NotFoundError("no CUDA driver is installed");
  }
  int count = 0;
  if (const auto status = cuda::Check(cudaGetDeviceCount(&count), "listing GPUs"); !status.ok()) {
    return absl::NotFoundError(status.message());
  }
  Devices devices;
  std::vector<std::string> problems;
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    if (auto device = cuda::OpenDevice(ordinal, options); device.ok()) {
      devices.push_back(*std::move(device));
    } else {
      problems.push_back(absl::StrFormat("cuda:%d: %s", ordinal, device.status().message()));
    }
  }
  if (devices.empty()) {
    return absl::NotFoundError("no GPU can be used: " + absl::StrJoin(problems, "; "));
  }
  for (const std::string& problem : problems) Log(LogLevel::kWarning, "leaving out %s", problem);
  return devices;
}

}  // namespace quantd
