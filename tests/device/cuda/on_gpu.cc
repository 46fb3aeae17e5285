#include "tests/device/cuda/on_gpu.h"

#include <algorithm>
#include <stdexcept>
#include <string>

#include "base/status_macros.h"
#include "device/cuda/gpu.h"
#include "device/cuda/matmul.h"
#include "device/cuda/residents.h"
#include "device/cuda/routing.h"
#include "ops/registry.h"
#include "tensor/buffer.h"

namespace quantd::test {
namespace {

// As a float of any width it is large, so that it also shows when it is read.
constexpr int kPoison = 0x5A;

}  // namespace

void Require(cudaError_t error) { Require(cuda::Check(error, "CUDA")); }

void Require(const absl::Status& status) {
  if (!status.ok()) throw std::runtime_error(status.ToString());
}

absl::StatusOr<std::unique_ptr<Device>> OpenFirstGpu(const CudaOptions& options) {
  QUANTD_ASSIGN_OR_RETURN(Devices gpus, OpenCudaDevices(options));
  Require(cudaSetDevice(0));
  return std::move(gpus.front());
}

std::shared_ptr<uint8_t> AllocateOnGpu(int64_t bytes) {
  if (bytes == 0) return nullptr;
  void* start = nullptr;
  Require(cudaMalloc(&start, RoundUp(bytes, cuda::kArrayAlignment)));
  return {static_cast<uint8_t*>(start),
          [](uint8_t* memory) { cuda::LogIfFailed(cudaFree(memory), "freeing"); }};
}

Plan PlanOf(const OpCall& call) {
  static const Registry registry = Registry::Builtin();
  absl::StatusOr<PlannedRequest> planned = registry.PlanRequest(RequestOf(call));
  Require(planned.status());
  Plan& plan = planned->plan;
  Residents residents = call.inputs;
  for (const std::string& name : plan.sliced_inputs) residents.erase(name);
  if (plan.bind) Require(plan.bind(residents, plan.launch.computation));
  return std::move(plan);
}

OnGpu::OnGpu(const OpCall& call, cuda::Kernels kernels) : plan_(PlanOf(call)), kernels_(kernels) {
  Require(cuda::Claim(plan_.launch));
  slab_.num_units = plan_.launch.partition.units;
  const cuda::HostArrays residents = cuda::ResidentsOf(plan_.launch.computation);
  for (size_t i = 0; i < residents.size(); ++i) {
    slab_.residents[i] = Keep(static_cast<int64_t>(residents[i].size()), residents[i]);
  }
  for (size_t i = 0; i < plan_.sliced_inputs.size(); ++i) {
    const Tensor& input = call.inputs.at(plan_.sliced_inputs[i]);
    slab_.inputs[i] = Keep(input.spec.num_bytes(), input.bytes);
    bytes_moved_ += input.spec.num_bytes();
  }
  for (size_t i = 0; i < plan_.outputs.size(); ++i) {
    slab_.outputs[i] = Keep(plan_.outputs[i].num_bytes(), {});
    bytes_moved_ += plan_.outputs[i].num_bytes();
  }
  slab_.scratch = Keep(cuda::ScratchBytes(plan_.launch.computation, slab_.num_units), {});
  if (const auto* c = plan_.launch.computation.If<QuantMatmul>()) {
    decoded_weight_ = Keep(cuda::DecodedWeightBytes(*c, slab_.residents), {});
    bytes_moved_ += c->x2.spec.num_bytes();
  }
  Require(cudaDeviceSynchronize());
}

void OnGpu::Enqueue(cudaStream_t stream) const {
  cuda::DeviceSlab slab = slab_;
  if (decoded_weight_ != nullptr) {
    Require(cuda::DecodeWeight(plan_.launch.computation.As<QuantMatmul>(), decoded_weight_,
                               slab.residents, stream));
  }
  Require(cuda::EnqueueSlab(plan_.launch, slab, stream, kernels_));
}

uint8_t* OnGpu::Keep(int64_t bytes, const absl::Cord& pattern) {
  uint8_t* start = memory_.emplace_back(AllocateOnGpu(bytes)).get();
  if (bytes == 0) return nullptr;
  Require(cudaMemset(start, kPoison, RoundUp(bytes, cuda::kArrayAlignment)));
  const std::string flat(pattern);
  Require(
      cudaMemcpy(start, flat.data(), std::min(bytes, std::ssize(flat)), cudaMemcpyHostToDevice));
  for (int64_t filled = std::ssize(flat); filled > 0 && filled < bytes; filled *= 2) {
    Require(cudaMemcpy(start + filled, start, std::min(filled, bytes - filled),
                       cudaMemcpyDeviceToDevice));
  }
  return start;
}

Tensors OnGpu::Download() const {
  constexpr const char* kNames[] = {"y", "scale"};
  Tensors tensors;
  for (size_t i = 0; i < plan_.outputs.size(); ++i) {
    const Buffer bytes = Buffer::Allocate(plan_.outputs[i].num_bytes());
    Require(cudaMemcpy(bytes.data(), slab_.outputs[i], bytes.size(), cudaMemcpyDeviceToHost));
    tensors[kNames[i]] = {plan_.outputs[i], bytes.Share()};
  }
  return tensors;
}

}  // namespace quantd::test
