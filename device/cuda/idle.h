#pragma once

#include <cuda_runtime_api.h>

#include <map>
#include <memory>
#include <mutex>

#include "absl/status/statusor.h"
#include "base/status_macros.h"
#include "device/cuda/gpu.h"

namespace quantd::cuda {

// Lends out objects that hold a library's handles, which take long to make and are tied to one GPU.
// They last until the process ends. Thread-safe.
template <class T>
class Idle {
 public:
  // For the calling thread's GPU.
  static absl::StatusOr<std::shared_ptr<T>> Borrow() {
    static auto* const self = new Idle;
    int ordinal = 0;
    QUANTD_RETURN_IF_ERROR(Check(cudaGetDevice(&ordinal), "finding the GPU"));
    const std::lock_guard lock(self->mutex_);
    auto idle = self->by_gpu_.extract(ordinal);
    return std::shared_ptr<T>(idle ? idle.mapped() : new T, [ordinal](T* object) {
      const std::lock_guard returning(self->mutex_);
      self->by_gpu_.emplace(ordinal, object);
    });
  }

 private:
  std::mutex mutex_;
  std::multimap<int, T*> by_gpu_;
};

}  // namespace quantd::cuda
