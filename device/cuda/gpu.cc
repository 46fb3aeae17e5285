#include "device/cuda/gpu.h"

#include "absl/strings/str_cat.h"
#include "base/log.h"
#include "base/math.h"
#include "base/status_macros.h"

namespace quantd::cuda {
namespace {

// The pool gives the rest back to the GPU's other users.
constexpr uint64_t kCachedBytes = 256 * kMiB;

}  // namespace

absl::Status Check(cudaError_t error, absl::string_view action) {
  if (error == cudaSuccess) return absl::OkStatus();
  return {
      error == cudaErrorMemoryAllocation ? absl::StatusCode::kResourceExhausted
                                         : absl::StatusCode::kInternal,
      absl::StrCat(action, ": ", cudaGetErrorString(error), " (", cudaGetErrorName(error), ")")};
}

void LogIfFailed(cudaError_t error, absl::string_view action) {
  if (error != cudaSuccess) Log(LogLevel::kWarning, "CUDA: %s", Check(error, action).message());
}

absl::StatusOr<std::unique_ptr<Gpu>> Gpu::Open(int ordinal) {
  QUANTD_RETURN_IF_ERROR(Check(cudaSetDevice(ordinal), "creating a context"));
  cudaMemPoolProps properties = {};
  properties.allocType = cudaMemAllocationTypePinned;
  properties.location = {cudaMemLocationTypeDevice, ordinal};
  cudaMemPool_t pool = nullptr;
  QUANTD_RETURN_IF_ERROR(Check(cudaMemPoolCreate(&pool, &properties), "creating a memory pool"));
  std::unique_ptr<Gpu> gpu(new Gpu(ordinal, pool));
  uint64_t cached = kCachedBytes;
  QUANTD_RETURN_IF_ERROR(
      Check(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &cached),
            "sizing the memory pool"));
  return gpu;
}

Gpu::~Gpu() { LogIfFailed(cudaMemPoolDestroy(pool_), "destroying the memory pool"); }

absl::StatusOr<DeviceMemory> Gpu::Allocate(int64_t bytes, cudaStream_t stream) const {
  void* start = nullptr;
  cudaError_t error = cudaMallocFromPoolAsync(&start, bytes, pool_, stream);
  if (error == cudaErrorMemoryAllocation) {
    QUANTD_RETURN_IF_ERROR(Check(cudaMemPoolTrimTo(pool_, 0), "releasing cached memory"));
    error = cudaMallocFromPoolAsync(&start, bytes, pool_, stream);
  }
  QUANTD_RETURN_IF_ERROR(Check(error, "allocating device memory"));
  return DeviceMemory(static_cast<uint8_t*>(start), [ordinal = ordinal_, stream](uint8_t* memory) {
    // Otherwise a thread that is new to CUDA would get a context on the first GPU.
    LogIfFailed(cudaSetDevice(ordinal), "selecting the GPU");
    LogIfFailed(cudaFreeAsync(memory, stream), "freeing device memory");
  });
}

int64_t Gpu::reserved_bytes() const {
  uint64_t bytes = 0;
  LogIfFailed(cudaMemPoolGetAttribute(pool_, cudaMemPoolAttrReservedMemCurrent, &bytes),
              "measuring the memory pool");
  return static_cast<int64_t>(bytes);
}

}  // namespace quantd::cuda
