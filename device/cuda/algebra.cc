#include "device/cuda/algebra.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "base/status_macros.h"
#include "device/cuda/gpu.h"
#include "device/cuda/solver_kernels.h"

namespace quantd::cuda {
namespace {

using solver::Matrix;

// Enqueuing blocks without a limit once the driver's queue is full. A wait has a limit, and is also
// where a call that nobody wants any more ends.
constexpr int kMostStepsAhead = 32;

// What one element is worth in multiply-adds of a product. A step of the rounding may keep only one
// multiprocessor busy.
constexpr double kElementCost = 32;

double ElementsOf(const Matrix& m) {
  return static_cast<double>(m.rows) * static_cast<double>(m.columns);
}

double CostOfTrying(const solver::Scales& scales, const Matrix& weights) {
  return kElementCost * ElementsOf(weights) * RoundUp(scales.candidates, solver::kCandidatesAtOnce);
}

absl::StatusOr<bool> IsOnHost(const void* address) {
  cudaPointerAttributes attributes = {};
  QUANTD_RETURN_IF_ERROR(Check(cudaPointerGetAttributes(&attributes, address), "locating memory"));
  return attributes.type == cudaMemoryTypeUnregistered;
}

}  // namespace

CudaAlgebra::CudaAlgebra(const Queue& queue, Dense& dense, uint8_t* pinned)
    : queue_(queue), dense_(dense), pinned_(pinned) {
  Try([&]() -> absl::Status {
    QUANTD_ASSIGN_OR_RETURN(uint8_t* const workspace, AllocateAligned(Dense::kWorkspaceBytes));
    return dense_.Use(queue_.stream, workspace);
  });
}

void CudaAlgebra::Try(absl::FunctionRef<absl::Status()> action) {
  if (status_.ok()) status_ = action();
}

void CudaAlgebra::Enqueue(double multiply_adds, absl::FunctionRef<absl::Status()> step) {
  if (steps_ == kMostStepsAhead) Try([&] { return Wait(); });
  Try(step);
  ++steps_;
  multiply_adds_ += multiply_adds;
}

void CudaAlgebra::EnqueueKernel(double multiply_adds, const auto& step) {
  Enqueue(multiply_adds,
          [&] { return Check(EnqueueStep(step, queue_.stream), "launching a kernel"); });
}

absl::Status CudaAlgebra::Wait() {
  steps_ = 0;
  return queue_.wait(std::exchange(multiply_adds_, 0));
}

absl::StatusOr<uint8_t*> CudaAlgebra::AllocateAligned(int64_t bytes) const {
  QUANTD_ASSIGN_OR_RETURN(uint8_t* const start, queue_.allocate(bytes + kDenseAlignment));
  return AlignedForDense(start);
}

void* CudaAlgebra::Allocate(int64_t bytes) {
  uint8_t* start = nullptr;
  Try([&]() -> absl::Status {
    QUANTD_ASSIGN_OR_RETURN(start, AllocateAligned(bytes));
    return Check(cudaMemsetAsync(start, 0, bytes, queue_.stream), "clearing memory");
  });
  return start;
}

void CudaAlgebra::Copy(void* to, const void* from, int64_t bytes) {
  if (bytes == 0) return;
  Try([&] {
    return CopyAnywhere(static_cast<uint8_t*>(to), static_cast<const uint8_t*>(from), bytes);
  });
}

absl::Status CudaAlgebra::CopyAnywhere(uint8_t* to, const uint8_t* from, int64_t bytes) {
  QUANTD_ASSIGN_OR_RETURN(const bool uploads, IsOnHost(from));
  QUANTD_ASSIGN_OR_RETURN(const bool downloads, IsOnHost(to));
  if (!uploads && !downloads) return EnqueueCopy(to, from, bytes);
  for (int64_t done = 0; done < bytes; done += kPinnedBytes) {
    const int64_t size = std::min(kPinnedBytes, bytes - done);
    if (uploads) std::memcpy(pinned_, from + done, size);
    QUANTD_RETURN_IF_ERROR(
        EnqueueCopy(downloads ? pinned_ : to + done, uploads ? pinned_ : from + done, size));
    QUANTD_RETURN_IF_ERROR(Wait());
    if (downloads) std::memcpy(to + done, pinned_, size);
  }
  return absl::OkStatus();
}

absl::Status CudaAlgebra::EnqueueCopy(void* to, const void* from, int64_t bytes) const {
  return Check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, queue_.stream), "copying");
}

void CudaAlgebra::Run(const solver::Product& step) {
  Enqueue(ElementsOf(step.c) * step.a.columns, [&] { return dense_.Multiply(step); });
}

void CudaAlgebra::Run(const solver::Gather& step) {
  EnqueueKernel(kElementCost * ElementsOf(step.to), step);
}

void CudaAlgebra::Run(const solver::PackCodes& step) {
  EnqueueKernel(kElementCost * step.rows * step.pairs, step);
}

void CudaAlgebra::Run(const solver::ScaleSearch& step) {
  EnqueueKernel(CostOfTrying(step.scales, step.weights), step);
}

void CudaAlgebra::Run(const solver::PanelRounding& step) {
  EnqueueKernel(
      CostOfTrying(step.scales, step.weights) * (step.weights.columns + step.coupled_rows), step);
}

bool CudaAlgebra::Factor(const Matrix& m) {
  // One from cuSOLVER, and one for a NaN or an infinity, which it may let pass.
  std::array<int32_t, 2> failures = {};
  if (failures_ == nullptr) failures_ = static_cast<int32_t*>(Allocate(sizeof(failures)));
  Enqueue(ElementsOf(m) * m.rows, [&] { return EnqueueFactoring(m); });
  const Matrix diagonal = {m.data, m.rows, 1, m.stride + 1};
  if (status_.ok())
    Run(solver::Gather{.from = diagonal, .to = diagonal, .not_finite = failures_ + 1});
  Copy(failures.data(), failures_, sizeof(failures));
  return status_.ok() && failures[0] == 0 && failures[1] == 0;
}

absl::Status CudaAlgebra::EnqueueFactoring(const Matrix& m) {
  QUANTD_ASSIGN_OR_RETURN(const int64_t bytes, dense_.PrepareToFactor(m));
  if (room_ == nullptr || bytes > room_bytes_) {
    QUANTD_ASSIGN_OR_RETURN(room_, AllocateAligned(bytes));
    room_bytes_ = bytes;
  }
  QUANTD_RETURN_IF_ERROR(
      Check(cudaMemsetAsync(failures_ + 1, 0, sizeof(int32_t), queue_.stream), "clearing memory"));
  return dense_.Factor(m, room_, failures_);
}

void CudaAlgebra::Divide(const Matrix& m, const Matrix& factor, bool transposed) {
  Enqueue(ElementsOf(m) * m.columns, [&] { return dense_.Divide(m, factor, transposed); });
}

}  // namespace quantd::cuda
