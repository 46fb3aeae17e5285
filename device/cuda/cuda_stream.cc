#include "device/cuda/cuda_stream.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/strings/str_format.h"
#include "base/status_macros.h"
#include "device/cuda/calibrator.h"
#include "device/cuda/enqueue.h"
#include "device/cuda/gpu.h"
#include "device/cuda/idle.h"
#include "device/cuda/residents.h"
#include "device/cuda/routing.h"

namespace quantd::cuda {
namespace {

bool IsAligned(const uint8_t* address) {
  return reinterpret_cast<uintptr_t>(address) % kArrayAlignment == 0;
}

// The caller's runtime may take a driver or a GPU that ours cannot.
absl::Status CheckCurrentGpu() {
  int ordinal = 0;
  int major = 0;
  absl::Status status = Check(cudaGetDevice(&ordinal), "finding the GPU");
  if (status.ok()) {
    status = Check(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, ordinal),
                   "reading the GPU's properties");
  }
  if (!status.ok()) return absl::UnimplementedError(status.message());
  if (major >= kOldestComputeCapability) return absl::OkStatus();
  return absl::UnimplementedError(
      absl::StrFormat("the GPU is older than sm_%d0", kOldestComputeCapability));
}

class CudaStream final : public Stream {
 public:
  explicit CudaStream(CudaStreamOptions options)
      : options_(std::move(options)), stream_(static_cast<cudaStream_t>(options_.handle)) {}

  absl::Status Enqueue(const Launch& launch, const StreamOperands& operands) override {
    QUANTD_RETURN_IF_ERROR(Claim(launch));
    QUANTD_RETURN_IF_ERROR(CheckCurrentGpu());
    if (Calibrations::Has(launch.computation)) return Calibrate(launch, operands);
    return EnqueueSlabs(launch, operands);
  }

 private:
  uint8_t* Allocate(int64_t bytes) const {
    return bytes == 0 ? nullptr : options_.allocate(RoundUp(bytes, kArrayAlignment));
  }

  absl::Status Copy(void* to, const void* from, int64_t bytes) const {
    return Check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToDevice, stream_), "copying");
  }

  absl::Status Calibrate(const Launch& launch, const StreamOperands& operands) const {
    std::vector<const uint8_t*> inputs;
    for (const void* input : operands.inputs) inputs.push_back(static_cast<const uint8_t*>(input));
    std::vector<uint8_t*> outputs;
    for (void* output : operands.outputs) outputs.push_back(static_cast<uint8_t*>(output));
    // The caller's earlier work may take any time, so the wait has no limit.
    const Queue queue = {stream_, [this](int64_t bytes) { return Allocate(bytes); },
                         [this](double /*multiply_adds*/) {
                           return Check(cudaStreamSynchronize(stream_), "calibrating");
                         }};
    QUANTD_ASSIGN_OR_RETURN(const auto calibrator, Idle<Calibrator>::Borrow());
    return calibrator->Enqueue(launch, {inputs, outputs}, queue).status();
  }

  absl::Status EnqueueSlabs(const Launch& launch, const StreamOperands& operands) const {
    const Partition& partition = launch.partition;
    int64_t step = std::min(partition.UnitsWithin(options_.slab_bytes), partition.units);
    // So many even units keep every slab aligned.
    if (kArrayAlignment < step && step < partition.units) step -= step % kArrayAlignment;
    DeviceSlab slab = {.scratch = Allocate(ScratchBytes(launch.computation, step)),
                       .knows_residents = false};
    QUANTD_RETURN_IF_ERROR(
        Check(EnqueueResidents(
                  launch.computation, operands.residents,
                  [this](int64_t bytes) { return Allocate(bytes); }, stream_, slab.residents),
              "laying out the resident inputs"));
    for (; slab.first_unit < partition.units; slab.first_unit += step) {
      slab.num_units = std::min(step, partition.units - slab.first_unit);
      QUANTD_RETURN_IF_ERROR(EnqueueAligned(launch, operands, slab));
    }
    return absl::OkStatus();
  }

  // A part of a tensor that does not start aligned passes through a copy. A slab may write a few
  // bytes past its end, which the next one then overwrites.
  absl::Status EnqueueAligned(const Launch& launch, const StreamOperands& operands,
                              DeviceSlab slab) const {
    const auto part_of = [&](const void* tensor, const Slicing& slicing) {
      const int64_t size = slicing.SizeOf(slab.first_unit, slab.num_units);
      auto* const start = static_cast<uint8_t*>(const_cast<void*>(tensor));
      return absl::MakeSpan(size == 0 ? nullptr : start + slicing.OffsetOf(slab.first_unit), size);
    };
    const auto room_for = [&](absl::Span<uint8_t> part) {
      return IsAligned(part.data()) ? part.data() : Allocate(std::ssize(part));
    };
    for (size_t i = 0; i < operands.inputs.size(); ++i) {
      const absl::Span<uint8_t> part = part_of(operands.inputs[i], launch.partition.inputs[i]);
      slab.inputs[i] = room_for(part);
      if (slab.inputs[i] != part.data())
        QUANTD_RETURN_IF_ERROR(Copy(slab.inputs[i], part.data(), std::ssize(part)));
    }
    for (size_t i = 0; i < operands.outputs.size(); ++i)
      slab.outputs[i] = room_for(part_of(operands.outputs[i], launch.partition.outputs[i]));
    QUANTD_RETURN_IF_ERROR(EnqueueSlab(launch, slab, stream_));
    for (size_t i = 0; i < operands.outputs.size(); ++i) {
      const absl::Span<uint8_t> part = part_of(operands.outputs[i], launch.partition.outputs[i]);
      if (slab.outputs[i] != part.data())
        QUANTD_RETURN_IF_ERROR(Copy(part.data(), slab.outputs[i], std::ssize(part)));
    }
    return absl::OkStatus();
  }

  const CudaStreamOptions options_;
  cudaStream_t stream_;
};

}  // namespace
}  // namespace quantd::cuda

std::unique_ptr<quantd::Stream> quantd::OnCudaStream(CudaStreamOptions options) {
  return std::make_unique<cuda::CudaStream>(std::move(options));
}
