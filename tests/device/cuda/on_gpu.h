// Runs kernels on data that stays on the first GPU, for tests and benchmarks.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "device/cuda/cuda_device.h"
#include "device/cuda/enqueue.h"
#include "ops/op.h"
#include "tests/support/run_op.h"

namespace quantd::test {

// What a program that needs a GPU exits with when there is none.
inline constexpr int kSkippedExitCode = 77;

// Throws std::runtime_error for an error.
void Require(cudaError_t error);
void Require(const absl::Status& status);

// Also makes it the calling thread's GPU.
absl::StatusOr<std::unique_ptr<Device>> OpenFirstGpu(const CudaOptions& options = {});

// An allocation of its own, with no more room than the kernels are promised, so that
// compute-sanitizer sees any access beyond it. Null for no bytes.
std::shared_ptr<uint8_t> AllocateOnGpu(int64_t bytes);

// Returns what `count` adds to counters on the GPU.
template <class Counters, class Count>
Counters Counted(const Count& count) {
  const auto counters = AllocateOnGpu(sizeof(Counters));
  Require(cudaMemset(counters.get(), 0, sizeof(Counters)));
  count(reinterpret_cast<Counters*>(counters.get()));
  Counters totals = {};
  Require(cudaMemcpy(&totals, counters.get(), sizeof(totals), cudaMemcpyDeviceToHost));
  return totals;
}

// The plan of `call` with its resident inputs bound. Its other inputs need no bytes.
Plan PlanOf(const OpCall& call);

// A whole call as one slab.
class OnGpu {
 public:
  // A sliced input that has too few bytes is filled by repeating them. The outputs start poisoned.
  explicit OnGpu(const OpCall& call, cuda::Kernels kernels = cuda::Kernels::kFastest);

  // Decodes any weight each time, as a call on a stream does.
  void Enqueue(cudaStream_t stream = nullptr) const;

  const cuda::DeviceSlab& slab() const { return slab_; }
  const std::vector<TensorSpec>& outputs() const { return plan_.outputs; }
  // Of the sliced inputs, any weight and the outputs.
  int64_t bytes_moved() const { return bytes_moved_; }

  Tensors Download() const;

 private:
  uint8_t* Keep(int64_t bytes, const absl::Cord& pattern);

  const Plan plan_;
  const cuda::Kernels kernels_;
  cuda::DeviceSlab slab_;
  uint8_t* decoded_weight_ = nullptr;
  int64_t bytes_moved_ = 0;
  std::vector<std::shared_ptr<uint8_t>> memory_;
};

}  // namespace quantd::test
