#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "device/cuda/cuda_stream.h"
#include "device/device.h"

namespace quantd {

// Opens every device of the given kinds: "cpu", "cuda", "ascend", or "auto" for whichever are
// present. A kind that is named and missing is an error that says what was looked for.
absl::StatusOr<Devices> OpenDevices(absl::Span<const std::string> kinds, int cpu_threads);

// As OnCudaStream, or kUnimplemented in a build without CUDA.
absl::StatusOr<std::unique_ptr<Stream>> OpenCudaStream(CudaStreamOptions options);

}  // namespace quantd
