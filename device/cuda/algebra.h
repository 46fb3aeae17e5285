#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <functional>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "device/cuda/dense.h"
#include "device/solver/algebra.h"

namespace quantd::cuda {

// Where one call runs.
struct Queue {
  cudaStream_t stream = nullptr;
  // Gives memory that stays usable for all that the call enqueues.
  std::function<absl::StatusOr<uint8_t*>(int64_t bytes)> allocate;
  // Waits until the stream is idle. The work since the last wait is worth `multiply_adds`.
  std::function<absl::Status(double multiply_adds)> wait;
};

// Enqueues the solver's steps. The host's memory passes through `pinned`, so that work which was
// given up on writes nothing else there.
class CudaAlgebra final : public solver::Algebra {
 public:
  static constexpr int64_t kPinnedBytes = 16 * kKiB;

  CudaAlgebra(const Queue& queue, Dense& dense, uint8_t* pinned);

  absl::Status status() const override { return status_; }
  // What has been enqueued since the last wait.
  double multiply_adds() const { return multiply_adds_; }

  // On kDenseAlignment.
  void* Allocate(int64_t bytes) override;
  void Copy(void* to, const void* from, int64_t bytes) override;

  void Run(const solver::Product& step) override;
  void Run(const solver::Gather& step) override;
  void Run(const solver::PackCodes& step) override;
  void Run(const solver::ScaleSearch& step) override;
  void Run(const solver::PanelRounding& step) override;

  bool Factor(const solver::Matrix& m) override;
  void Divide(const solver::Matrix& m, const solver::Matrix& factor, bool transposed) override;

 private:
  // Does nothing after a failure.
  void Try(absl::FunctionRef<absl::Status()> action);
  void Enqueue(double multiply_adds, absl::FunctionRef<absl::Status()> step);
  void EnqueueKernel(double multiply_adds, const auto& step);

  absl::Status Wait();
  absl::StatusOr<uint8_t*> AllocateAligned(int64_t bytes) const;
  absl::Status CopyAnywhere(uint8_t* to, const uint8_t* from, int64_t bytes);
  absl::Status EnqueueCopy(void* to, const void* from, int64_t bytes) const;
  absl::Status EnqueueFactoring(const solver::Matrix& m);

  const Queue& queue_;
  Dense& dense_;
  uint8_t* const pinned_;
  absl::Status status_;
  int steps_ = 0;  // Since the last wait.
  double multiply_adds_ = 0;
  // For every factorization in turn.
  int32_t* failures_ = nullptr;
  uint8_t* room_ = nullptr;
  int64_t room_bytes_ = 0;
};

}  // namespace quantd::cuda
