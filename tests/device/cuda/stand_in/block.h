// Runs a kernel's threads as fibers of the calling thread, one block after another.
//
// A warp runs as far ahead of the others as the barriers let it, and the blocks take their warps
// now first to last and now last to first, so a missing barrier changes the result. What a GPU
// leaves undefined ends the process.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <functional>
#include <span>

namespace quantd::cuda_stand_in {

inline constexpr size_t kWarpSize = 32;
inline constexpr size_t kMaxBlockSize = 1024;

void RunGrid(const cudaLaunchConfig_t& config, const std::function<void()>& thread);

// ---- For the threads of a kernel

inline thread_local dim3 gridDim;
inline thread_local dim3 blockDim;
inline thread_local dim3 blockIdx;
inline thread_local dim3 threadIdx;

void AwaitBlock();

// Poisoned at the start of each block.
void* SharedMemory();

// `to_shared` is poisoned until this thread awaits its copies. Without `from` it then has zeros.
void StartCopy(void* to_shared, const void* from, size_t bytes);
void AwaitCopies();

inline constexpr size_t kMaxLaneBytes = 48;
// Room for kMaxLaneBytes from each lane, which lasts until the warp's next instruction but one.
void* NextExchange();
// Waits for the other lanes, which must all come to the same `instruction`.
void AwaitWarp(const char* instruction);

template <class T>
std::span<const T, kWarpSize> FromEachLane(const char* instruction, const T& value) {
  static_assert(sizeof(T) <= kMaxLaneBytes);
  const std::span<T, kWarpSize> values(static_cast<T*>(NextExchange()), kWarpSize);
  values[threadIdx.x % kWarpSize] = value;
  AwaitWarp(instruction);
  return values;
}

}  // namespace quantd::cuda_stand_in
