// A stand-in for the CUDA runtime and its GPUs, which runs the kernels' source on the host. Tests
// steer it through this header.
//
// It has two GPUs of sm_86, the supported kind with the least shared memory.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <functional>

namespace quantd::cuda_stand_in {

// Makes one call fail with `error`, after `skipped` others. Releasing something and selecting
// the same GPU again do not count, since destructors do that.
void FailCall(int64_t skipped, cudaError_t error);
// Returns whether that call has not come, and spares it.
bool CancelFailure();

// After so many more kernels, fails every call for that GPU with an error that CUDA calls sticky.
void LoseGpu(int ordinal, int launches);
void SetComputeCapability(int ordinal, int major, int minor);
// Undoes both.
void RestoreGpus();

// Makes it seem that cuBLAS and cuSOLVER are not installed.
void HideLibraries(bool hidden);

// Runs `work` in the order of a stream of the current GPU, as those libraries do.
cudaError_t EnqueueWork(cudaStream_t stream, std::function<void()> work);

// The streams, pools and allocations that are left once all work has run.
int64_t LiveObjects();

}  // namespace quantd::cuda_stand_in
