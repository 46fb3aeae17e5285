#include "tests/device/cuda/stand_in/block.h"

#include <array>
#include <boost/context/fiber.hpp>
#include <boost/context/protected_fixedsize_stack.hpp>
#include <cstdint>
#include <cstring>
#include <deque>
#include <optional>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "tests/device/cuda/stand_in/memory.h"

namespace quantd::cuda_stand_in {
namespace {

using boost::context::fiber;

constexpr size_t kStackBytes = 256 << 10;

constexpr char kExit[] = "its end";
constexpr char kBarrier[] = "__syncthreads";

struct Copy {
  void* to;
  const void* from;
  size_t bytes;
};

// One thread of each block in turn.
class Thread {
 public:
  // Runs `kernel` each time that it is resumed after its end, until that is null.
  explicit Thread(const std::function<void()>* const& kernel)
      : other_side_(std::allocator_arg, boost::context::protected_fixedsize_stack(kStackBytes),
                    [this, &kernel](fiber&& scheduler) {
                      other_side_ = std::move(scheduler);
                      while (kernel != nullptr) {
                        (*kernel)();
                        copies.clear();
                        StopAt(kExit);
                      }
                      return std::move(other_side_);
                    }) {}

  // Returns where it stopped.
  const char* Resume() {
    Switch();
    return place_;
  }

  void StopAt(const char* place) {
    place_ = place;
    Switch();
  }

  std::vector<Copy> copies;

 private:
  void Switch() { other_side_ = std::move(other_side_).resume(); }

  fiber other_side_;
  const char* place_ = kExit;
};

class Multiprocessor {
 public:
  ~Multiprocessor() {
    kernel_ = nullptr;
    for (Thread& thread : threads_) thread.Resume();
  }

  void Run(const cudaLaunchConfig_t& config, const std::function<void()>& kernel) {
    kernel_ = &kernel;
    gridDim = config.gridDim;
    blockDim = config.blockDim;
    while (threads_.size() < blockDim.x) threads_.emplace_back(kernel_);
    shared_.reset();
    if (config.dynamicSmemBytes > 0) shared_.emplace(config.dynamicSmemBytes, /*alignment=*/16);
    for (blockIdx.x = 0; blockIdx.x < gridDim.x; ++blockIdx.x) RunBlock();
  }

  Thread& thread() { return *running_; }
  void* exchange() { return exchanges_[instructions_ % 2].data(); }
  const std::optional<Memory>& shared() const { return shared_; }

 private:
  void RunBlock() {
    if (shared_) Poison(shared_->data(), shared_->size());
    backwards_ = !backwards_;
    const size_t warps = blockDim.x / kWarpSize;
    uint32_t ended = 0;
    while (std::cmp_less(std::popcount(ended), warps)) {
      for (size_t i = 0; i < warps; ++i) {
        const size_t warp = backwards_ ? warps - 1 - i : i;
        if ((ended >> warp & 1) == 0 && RunWarp(warp) == kExit) ended |= 1U << warp;
      }
    }
  }

  // Returns kExit or kBarrier.
  const char* RunWarp(size_t warp) {
    for (;; ++instructions_) {
      const char* place = RunThread(warp * kWarpSize);
      for (size_t lane = 1; lane < kWarpSize; ++lane) {
        const char* own = RunThread(warp * kWarpSize + lane);
        if (own != place && std::strcmp(own, place) != 0) {
          Misuse(absl::StrCat("lane 0 is at ", place, ", but lane ", lane, " at ", own));
        }
      }
      if (place == kExit || place == kBarrier) return place;
    }
  }

  const char* RunThread(size_t index) {
    threadIdx.x = index;
    running_ = &threads_[index];
    return running_->Resume();
  }

  const std::function<void()>* kernel_ = nullptr;
  std::deque<Thread> threads_;
  Thread* running_ = nullptr;
  std::optional<Memory> shared_;
  bool backwards_ = false;
  // A lane offers its next value before the later lanes have read the last ones.
  alignas(16) std::array<std::array<std::byte, kWarpSize * kMaxLaneBytes>, 2> exchanges_ = {};
  size_t instructions_ = 0;
};

thread_local Multiprocessor multiprocessor;

}  // namespace

void RunGrid(const cudaLaunchConfig_t& config, const std::function<void()>& thread) {
  multiprocessor.Run(config, thread);
}

void AwaitBlock() { multiprocessor.thread().StopAt(kBarrier); }
void AwaitWarp(const char* instruction) { multiprocessor.thread().StopAt(instruction); }
void* NextExchange() { return multiprocessor.exchange(); }
void* SharedMemory() { return multiprocessor.shared().value().data(); }

void StartCopy(void* to_shared, const void* from, size_t bytes) {
  const auto aligned = [&](const void* at) { return reinterpret_cast<uintptr_t>(at) % bytes == 0; };
  if (!aligned(to_shared) || !aligned(from)) Misuse("cp.async is misaligned");
  if (!multiprocessor.shared().value().Holds(to_shared, bytes)) {
    Misuse("cp.async writes outside shared memory");
  }
  Poison(to_shared, bytes);
  multiprocessor.thread().copies.push_back({to_shared, from, bytes});
}

void AwaitCopies() {
  std::vector<Copy>& copies = multiprocessor.thread().copies;
  for (const auto& [to, from, bytes] : copies) {
    from == nullptr ? std::memset(to, 0, bytes) : std::memcpy(to, from, bytes);
  }
  copies.clear();
}

}  // namespace quantd::cuda_stand_in
