#include "device/cuda/calibrator.h"

#include <algorithm>
#include <limits>
#include <vector>

#include "absl/strings/str_cat.h"
#include "base/status_macros.h"
#include "device/cuda/gpu.h"

namespace quantd::cuda {
namespace {

// cuBLAS counts rows and columns in 32 bits.
constexpr int64_t kLargestSide = std::numeric_limits<int32_t>::max();

// Returns `tensor`, or other room for it if it is not aligned.
uint8_t* AlignedRoom(const uint8_t* tensor, const Slicing& slicing, CudaAlgebra& algebra) {
  if (reinterpret_cast<uintptr_t>(tensor) % kDenseAlignment == 0)
    return const_cast<uint8_t*>(tensor);
  return static_cast<uint8_t*>(algebra.Allocate(slicing.unit_bytes));
}

absl::Status ComputeAligned(const Launch& launch, const solver::Tensors& tensors,
                            CudaAlgebra& algebra) {
  const Partition& partition = launch.partition;
  std::vector<const uint8_t*> inputs;
  for (size_t i = 0; i < tensors.inputs.size(); ++i) {
    uint8_t* const room = AlignedRoom(tensors.inputs[i], partition.inputs[i], algebra);
    if (room != tensors.inputs[i])
      algebra.Copy(room, tensors.inputs[i], partition.inputs[i].unit_bytes);
    inputs.push_back(room);
  }
  std::vector<uint8_t*> outputs(tensors.outputs.size());
  for (size_t i = 0; i < outputs.size(); ++i)
    outputs[i] = AlignedRoom(tensors.outputs[i], partition.outputs[i], algebra);
  QUANTD_RETURN_IF_ERROR(algebra.status());
  QUANTD_RETURN_IF_ERROR(Calibrations::Visit(launch.computation, [&](const auto& c) {
    return solver::Compute(c, {inputs, outputs}, algebra);
  }));
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (outputs[i] != tensors.outputs[i])
      algebra.Copy(tensors.outputs[i], outputs[i], partition.outputs[i].unit_bytes);
  }
  return algebra.status();
}

}  // namespace

absl::Status ClaimCalibration(const Launch& launch) {
  if (const auto* c = launch.computation.If<TokenProduct>()) {
    if (const int64_t side = std::max({c->tokens, c->rows(), c->x_columns}); side > kLargestSide) {
      return absl::UnimplementedError(absl::StrCat("CUDA takes at most ", kLargestSide,
                                                   " tokens or columns, but there are ", side));
    }
  }
  return FindLapack().status();
}

Calibrator::~Calibrator() {
  if (pinned_ != nullptr) LogIfFailed(cudaFreeHost(pinned_), "freeing pinned memory");
}

absl::StatusOr<double> Calibrator::Enqueue(const Launch& launch, const solver::Tensors& tensors,
                                           const Queue& queue) {
  if (pinned_ == nullptr) {
    void* pinned = nullptr;
    QUANTD_RETURN_IF_ERROR(
        Check(cudaMallocHost(&pinned, CudaAlgebra::kPinnedBytes), "pinning memory"));
    pinned_ = static_cast<uint8_t*>(pinned);
  }
  if (dense_ == nullptr) dense_ = std::make_unique<Dense>();
  CudaAlgebra algebra(queue, *dense_, pinned_);
  QUANTD_RETURN_IF_ERROR(ComputeAligned(launch, tensors, algebra));
  return algebra.multiply_adds();
}

}  // namespace quantd::cuda
