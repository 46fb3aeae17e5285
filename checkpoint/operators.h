#pragma once

#include <map>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "runtime/executor.h"
#include "tensor/attribute.h"
#include "tensor/tensor.h"

namespace quantd {

// Runs operators on tensors in memory, for work that takes many calls. Thread-safe.
class Operators {
 public:
  using Tensors = std::map<std::string, Tensor>;

  // Each call is pinned to `device`, unless that is empty, and runs on the CPU if that device
  // declines it. `executor` outlives this object.
  Operators(const Executor& executor, std::string device)
      : executor_(&executor), device_(std::move(device)) {}

  absl::StatusOr<Tensors> Run(const std::string& op, const Tensors& inputs,
                              Attributes attributes) const;

  absl::StatusOr<Tensor> Cast(const Tensor& x, DType dtype) const;

 private:
  const Executor* executor_;
  std::string device_;
};

}  // namespace quantd
