#include <cuda_runtime_api.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>
#include <map>
#include <memory>
#include <mutex>
#include <utility>

#include "base/math.h"
#include "tests/device/cuda/stand_in/block.h"
#include "tests/device/cuda/stand_in/control.h"
#include "tests/device/cuda/stand_in/memory.h"
#include "tests/device/cuda/stand_in/work_queue.h"

namespace quantd::cuda_stand_in {
namespace {

constexpr std::pair kSm86 = {8, 6};
constexpr size_t kTotalBytes = kGiB;
constexpr int kMultiprocessors = 2;
constexpr size_t kDefaultSharedBytes = 48 * kKiB;
constexpr size_t kMostSharedBytes = 99 * kKiB;
// CUDA gives 256, but the kernels are promised no more than this.
constexpr size_t kAlignment = 32;

struct Gpu {
  std::pair<int, int> capability = kSm86;
  std::atomic<cudaError_t> sticky_error = cudaSuccess;
  std::atomic<int64_t> launches_until_lost = 0;
  std::atomic<size_t> used_bytes = 0;
  std::map<KernelId, size_t> allowed_shared_bytes;
  WorkQueue queue;
};

using Counter = std::shared_ptr<std::atomic<uint64_t>>;

struct Allocation {
  Gpu* gpu;  // Null for pinned memory.
  Counter pool_bytes;
  std::unique_ptr<Memory> memory;
};

std::mutex mutex;  // For the maps.
std::map<const void*, Allocation, std::greater<>> allocations;
std::array<Gpu, 2> gpus;
thread_local Gpu* current = gpus.data();

std::atomic<int64_t> live_handles = 0;
std::atomic<int64_t> calls_until_failure = -1;
std::atomic<cudaError_t> failure = cudaSuccess;

}  // namespace
}  // namespace quantd::cuda_stand_in

using namespace quantd::cuda_stand_in;

struct CUstream_st {
  Gpu& gpu;
};

struct CUmemPoolHandle_st {
  Gpu& gpu;
  Counter bytes = std::make_shared<Counter::element_type>(0);
};

namespace quantd::cuda_stand_in {
namespace {

cudaError_t Fault(const Gpu& gpu) {
  return calls_until_failure-- == 0 ? failure.load() : gpu.sticky_error.load();
}

// Does `work`, unless this call is to fail.
template <class Work>
cudaError_t Call(const Gpu& gpu, const Work& work) {
  if (const cudaError_t fault = Fault(gpu); fault != cudaSuccess) return fault;
  if constexpr (std::is_same_v<decltype(work()), cudaError_t>) {
    return work();
  } else {
    work();
    return cudaSuccess;
  }
}

template <class Work>
cudaError_t CallFor(int ordinal, const Work& work) {
  if (ordinal < 0 || ordinal >= std::ssize(gpus)) return cudaErrorInvalidDevice;
  return Call(gpus[ordinal], [&] { return work(gpus[ordinal]); });
}

Gpu& GpuOf(cudaStream_t stream) { return stream == nullptr ? *current : stream->gpu; }

void Push(cudaStream_t stream, std::function<void()> work) {
  GpuOf(stream).queue.Push(stream, std::move(work));
}

cudaError_t Allocate(void** start, size_t bytes, Gpu* gpu, const Counter& pool_bytes = nullptr) {
  const std::lock_guard lock(mutex);
  if (gpu != nullptr && gpu->used_bytes + bytes > kTotalBytes) return cudaErrorMemoryAllocation;
  if (gpu != nullptr) gpu->used_bytes += bytes;
  if (pool_bytes != nullptr) *pool_bytes += bytes;
  auto memory = std::make_unique<Memory>(bytes, kAlignment);
  *start = memory->data();
  allocations[*start] = {gpu, pool_bytes, std::move(memory)};
  return cudaSuccess;
}

void Free(void* start) {
  const std::lock_guard lock(mutex);
  const auto node = allocations.extract(start);
  if (node.empty()) Misuse("memory is freed that is not allocated");
  const auto& [gpu, pool_bytes, memory] = node.mapped();
  if (gpu != nullptr) gpu->used_bytes -= memory->size();
  if (pool_bytes != nullptr) *pool_bytes -= memory->size();
}

// A real copy of any other memory would wait, or go through the host.
void RequireReachable(const Gpu& gpu, const void* start, size_t bytes) {
  const std::lock_guard lock(mutex);
  const auto found = allocations.lower_bound(start);
  if (found == allocations.end() || !found->second.memory->Holds(start, bytes) ||
      (found->second.gpu != nullptr && found->second.gpu != &gpu)) {
    Misuse("a stream is given memory that is neither pinned nor on its GPU");
  }
}

void AwaitAllGpus() {
  for (Gpu& gpu : gpus) gpu.queue.AwaitAll();
}

}  // namespace

void FailCall(int64_t skipped, cudaError_t error) {
  failure = error;
  calls_until_failure = skipped;
}

bool CancelFailure() { return calls_until_failure.exchange(-1) >= 0; }

void LoseGpu(int ordinal, int launches) { gpus.at(ordinal).launches_until_lost = launches; }

void SetComputeCapability(int ordinal, int major, int minor) {
  gpus.at(ordinal).capability = {major, minor};
}

void RestoreGpus() {
  for (Gpu& gpu : gpus) {
    gpu.capability = kSm86;
    gpu.sticky_error = cudaSuccess;
    gpu.launches_until_lost = 0;
  }
}

cudaError_t EnqueueWork(cudaStream_t stream, std::function<void()> work) {
  return Call(*current, [&] {
    if (&GpuOf(stream) != current) return cudaErrorInvalidResourceHandle;
    Push(stream, std::move(work));
    return cudaSuccess;
  });
}

int64_t LiveObjects() {
  AwaitAllGpus();
  const std::lock_guard lock(mutex);
  return live_handles + std::ssize(allocations);
}

cudaError_t AllowSharedBytes(KernelId kernel, int bytes) {
  return Call(*current, [&] {
    if (std::cmp_greater(bytes, kMostSharedBytes)) return cudaErrorInvalidValue;
    const std::lock_guard lock(mutex);
    current->allowed_shared_bytes[kernel] = bytes;
    return cudaSuccess;
  });
}

cudaError_t CountResidentBlocks(int* blocks, size_t shared_bytes) {
  return Call(*current,
              [&] { *blocks = kMostSharedBytes / std::max(shared_bytes, kMostSharedBytes / 4); });
}

cudaError_t Launch(const cudaLaunchConfig_t& config, KernelId kernel,
                   std::function<void()> thread) {
  return Call(*current, [&] {
    if (&GpuOf(config.stream) != current) return cudaErrorInvalidResourceHandle;
    const size_t size = config.blockDim.x;
    if (config.gridDim.x == 0 || size == 0 || size > kMaxBlockSize)
      return cudaErrorInvalidConfiguration;
    if (size % kWarpSize != 0) Misuse("a block ends within a warp");
    const std::lock_guard lock(mutex);
    const auto allowed =
        current->allowed_shared_bytes.try_emplace(kernel, kDefaultSharedBytes).first;
    if (config.dynamicSmemBytes > allowed->second) return cudaErrorInvalidValue;
    Push(config.stream, [config, thread = std::move(thread)] { RunGrid(config, thread); });
    if (--current->launches_until_lost == 0) current->sticky_error = cudaErrorECCUncorrectable;
    return cudaSuccess;
  });
}

}  // namespace quantd::cuda_stand_in

const char* cudaGetErrorName(cudaError_t error) {
  switch (error) {
#define QUANTD_NAME(name) \
  case name:              \
    return #name;
    QUANTD_NAME(cudaSuccess)
    QUANTD_NAME(cudaErrorInvalidValue)
    QUANTD_NAME(cudaErrorMemoryAllocation)
    QUANTD_NAME(cudaErrorInvalidConfiguration)
    QUANTD_NAME(cudaErrorInvalidDevice)
    QUANTD_NAME(cudaErrorECCUncorrectable)
    QUANTD_NAME(cudaErrorInvalidResourceHandle)
    QUANTD_NAME(cudaErrorNotReady)
    QUANTD_NAME(cudaErrorUnknown)
#undef QUANTD_NAME
  }
  Misuse("an error has no name");
}

const char* cudaGetErrorString(cudaError_t /*error*/) { return "from the stand-in"; }

// ---- Devices

cudaError_t cudaDriverGetVersion(int* version) {
  return Call(*current, [&] { *version = 13000; });
}

cudaError_t cudaGetDeviceCount(int* count) {
  return Call(*current, [&] { *count = gpus.size(); });
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  return CallFor(device, [&](Gpu& gpu) {
    *properties = {"Stand-in", kTotalBytes, gpu.capability.first, gpu.capability.second};
  });
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int device) {
  return CallFor(device, [&](Gpu& gpu) {
    *value = attribute == cudaDevAttrMultiProcessorCount ? kMultiprocessors : gpu.capability.first;
  });
}

cudaError_t cudaGetDevice(int* device) {
  return Call(*current, [&] { *device = current - gpus.data(); });
}

cudaError_t cudaSetDevice(int device) {
  thread_local int selected = -1;
  if (device == selected) return current->sticky_error;
  return CallFor(device, [&](Gpu& gpu) {
    current = &gpu;
    selected = device;
  });
}

cudaError_t cudaDeviceSynchronize() {
  return Call(*current, [] { current->queue.AwaitAll(); });
}

// ---- Streams. Here and below, a call that releases something does so even if it fails.

cudaError_t cudaStreamCreate(cudaStream_t* stream) {
  return Call(*current, [&] {
    *stream = new CUstream_st{*current};
    ++live_handles;
  });
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  --live_handles;
  return std::unique_ptr<CUstream_st>(stream)->gpu.sticky_error;
}

cudaError_t cudaStreamQuery(cudaStream_t stream) {
  // Waiting a little spares the caller its naps.
  return Call(stream->gpu, [&] {
    const bool idle = stream->gpu.queue.Await(stream, std::chrono::milliseconds(20));
    return idle ? cudaSuccess : cudaErrorNotReady;
  });
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return Call(GpuOf(stream), [&] { GpuOf(stream).queue.Await(stream, std::chrono::hours(1)); });
}

cudaError_t cudaLaunchHostFunc(cudaStream_t stream, void (*function)(void*), void* argument) {
  return Call(GpuOf(stream), [&] { Push(stream, [=] { function(argument); }); });
}

// ---- Memory

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* address) {
  return Call(*current, [&] {
    const std::lock_guard lock(mutex);
    const auto found = allocations.lower_bound(address);
    if (found == allocations.end() || !found->second.memory->Holds(address, 1)) {
      attributes->type = cudaMemoryTypeUnregistered;
    } else {
      attributes->type = found->second.gpu == nullptr ? cudaMemoryTypeHost : cudaMemoryTypeDevice;
    }
  });
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  return Call(*current, [&] {
    current->queue.AwaitAll();
    *free = kTotalBytes - current->used_bytes;
    *total = kTotalBytes;
  });
}

cudaError_t cudaMalloc(void** start, size_t bytes) {
  return Call(*current, [&] { return Allocate(start, bytes, current); });
}

cudaError_t cudaMallocHost(void** start, size_t bytes) {
  return Call(*current, [&] { return Allocate(start, bytes, nullptr); });
}

cudaError_t cudaFree(void* start) {
  AwaitAllGpus();
  Free(start);
  return current->sticky_error;
}

cudaError_t cudaFreeHost(void* start) { return cudaFree(start); }

cudaError_t cudaMemPoolCreate(cudaMemPool_t* pool, const cudaMemPoolProps* properties) {
  return CallFor(properties->location.id, [&](Gpu& gpu) {
    *pool = new CUmemPoolHandle_st{gpu};
    ++live_handles;
  });
}

cudaError_t cudaMemPoolDestroy(cudaMemPool_t pool) {
  --live_handles;
  return std::unique_ptr<CUmemPoolHandle_st>(pool)->gpu.sticky_error;
}

// A pool caches nothing, so that memory faults once it is freed.
cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t pool, cudaMemPoolAttr /*attribute*/,
                                    void* /*value*/) {
  return Fault(pool->gpu);
}

cudaError_t cudaMemPoolTrimTo(cudaMemPool_t pool, size_t /*bytes*/) {
  return Call(pool->gpu, [&] { pool->gpu.queue.AwaitAll(); });
}

cudaError_t cudaMemPoolGetAttribute(cudaMemPool_t pool, cudaMemPoolAttr /*attribute*/,
                                    void* value) {
  return Call(pool->gpu, [&] { *static_cast<uint64_t*>(value) = *pool->bytes; });
}

cudaError_t cudaMallocFromPoolAsync(void** start, size_t bytes, cudaMemPool_t pool,
                                    cudaStream_t /*stream*/) {
  return Call(pool->gpu, [&] { return Allocate(start, bytes, &pool->gpu, pool->bytes); });
}

cudaError_t cudaFreeAsync(void* start, cudaStream_t stream) {
  Push(stream, [start] { Free(start); });
  return GpuOf(stream).sticky_error;
}

cudaError_t cudaMemcpy(void* to, const void* from, size_t bytes, cudaMemcpyKind /*kind*/) {
  return Call(*current, [&] {
    current->queue.AwaitAll();
    if (bytes > 0) std::memcpy(to, from, bytes);
  });
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind /*kind*/,
                            cudaStream_t stream) {
  return Call(GpuOf(stream), [&] {
    RequireReachable(GpuOf(stream), to, bytes);
    RequireReachable(GpuOf(stream), from, bytes);
    Push(stream, [=] { std::memcpy(to, from, bytes); });
  });
}

cudaError_t cudaMemset(void* start, int value, size_t bytes) {
  return cudaMemsetAsync(start, value, bytes, nullptr);
}

cudaError_t cudaMemsetAsync(void* start, int value, size_t bytes, cudaStream_t stream) {
  return Call(GpuOf(stream), [&] {
    RequireReachable(GpuOf(stream), start, bytes);
    Push(stream, [=] { std::memset(start, value, bytes); });
  });
}
