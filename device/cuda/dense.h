#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "base/math.h"
#include "device/cuda/libraries.h"
#include "device/solver/algebra.h"

namespace quantd::cuda {

// cuBLAS picks its kernels by the alignment of their matrices too, up to this. They add in
// different orders, so every array starts on it.
inline constexpr int64_t kDenseAlignment = 256;

// Enqueues products and factorizations of matrices that go by rows, on one GPU, which must be the
// calling thread's. Failures have the codes of Kernel's contract.
class Dense {
 public:
  static constexpr int64_t kWorkspaceBytes = 4 * kMiB;

  explicit Dense(const Libraries& libraries) : blas_(libraries.blas), lapack_(libraries.lapack) {}
  Dense(const Dense&) = delete;
  Dense& operator=(const Dense&) = delete;
  // Waits for the GPU, without a limit.
  ~Dense();

  // Says where the later calls run.
  absl::Status Use(cudaStream_t stream, void* workspace);

  // As those of solver::Algebra.
  absl::Status Multiply(const solver::Product& product);
  absl::Status Divide(const solver::Matrix& m, const solver::Matrix& factor, bool transposed);

  // Readies Factor for `m`, and returns the bytes of `room` that it needs.
  absl::StatusOr<int64_t> PrepareToFactor(const solver::Matrix& m);
  // `failed` gets 0 on the GPU, unless a pivot is not positive.
  absl::Status Factor(const solver::Matrix& m, void* room, int32_t* failed);

 private:
  const Blas& blas_;
  const Lapack& lapack_;
  cudaStream_t stream_ = nullptr;
  // Made at first use.
  Blas::Handle blas_handle_ = nullptr;
  Lapack::Handle lapack_handle_ = nullptr;
  Lapack::Options options_ = nullptr;
  size_t room_bytes_ = 0;
  std::vector<uint8_t> host_room_;
};

}  // namespace quantd::cuda
