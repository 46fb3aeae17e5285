// The solver's own steps, as functions that enqueue them. No sum depends on the order in which
// threads run.
#pragma once

#include <cuda_runtime_api.h>

#include "device/solver/steps.h"

namespace quantd::cuda {

cudaError_t EnqueueStep(const solver::Gather& step, cudaStream_t stream);
cudaError_t EnqueueStep(const solver::PackCodes& step, cudaStream_t stream);
cudaError_t EnqueueStep(const solver::ScaleSearch& step, cudaStream_t stream);
cudaError_t EnqueueStep(const solver::PanelRounding& step, cudaStream_t stream);

}  // namespace quantd::cuda
