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

inline uint8_t* AlignedForDense(uint8_t* start) {
  return start + (-reinterpret_cast<uintptr_t>(start) % kDenseAlignment);
}

// Enqueues products of matrices that go by rows, on one GPU, which must be the calling thread's.
// FindBlas must have succeeded. Failures have the codes of Kernel's contract.
class Multiplier {
 public:
  static constexpr int64_t kWorkspaceBytes = 4 * kMiB;

  Multiplier() = default;
  Multiplier(const Multiplier&) = delete;
  Multiplier& operator=(const Multiplier&) = delete;
  // Waits for the GPU, without a limit.
  ~Multiplier();

  // Says where the later calls run.
  absl::Status Use(cudaStream_t stream, void* workspace);

  // As that of solver::Algebra.
  absl::Status Multiply(const solver::Product& product);
  // Writes a @ b as int32 for factors of int8, and otherwise as float32.
  absl::Status Multiply(const solver::View& a, const solver::View& b, void* sums, int64_t stride);

 protected:
  const Blas& blas_ = *FindBlas();
  cudaStream_t stream_ = nullptr;
  Blas::Handle blas_handle_ = nullptr;  // Made at first use.

 private:
  template <class Sum>
  absl::Status Gemm(Sum factor, const solver::View& a, const solver::View& b, Sum c_factor, void* c,
                    int64_t stride);
};

// Factorizations too, for which FindLapack must have succeeded.
class Dense : public Multiplier {
 public:
  // Waits for the GPU, without a limit.
  ~Dense();

  // As that of solver::Algebra.
  absl::Status Divide(const solver::Matrix& m, const solver::Matrix& factor, bool transposed);

  // Readies Factor for `m`, and returns the bytes of `room` that it needs.
  absl::StatusOr<int64_t> PrepareToFactor(const solver::Matrix& m);
  // `failed` gets 0 on the GPU, unless a pivot is not positive.
  absl::Status Factor(const solver::Matrix& m, void* room, int32_t* failed);

 private:
  const Lapack& lapack_ = *FindLapack();
  // Made at first use.
  Lapack::Handle lapack_handle_ = nullptr;
  Lapack::Options options_ = nullptr;
  size_t room_bytes_ = 0;
  std::vector<uint8_t> host_room_;
};

}  // namespace quantd::cuda
