#include "checkpoint/operators.h"

#include <utility>

#include "base/status_macros.h"

namespace quantd {

absl::StatusOr<Operators::Tensors> Operators::Run(const std::string& op, const Tensors& inputs,
                                                  Attributes attributes) const {
  Call call = {.op = op, .attributes = std::move(attributes), .device = device_};
  for (const auto& [name, tensor] : inputs) call.inputs.push_back(Input::FromTensor(name, tensor));
  QUANTD_ASSIGN_OR_RETURN(RunResult result, executor_->Run(call));
  return std::move(result.outputs);
}

absl::StatusOr<Tensor> Operators::Cast(const Tensor& x, DType dtype) const {
  if (x.spec.dtype == dtype) return x;
  QUANTD_ASSIGN_OR_RETURN(Tensors outputs,
                          Run("dtype_cast", {{"x", x}}, {{"dtype", std::string(NameOf(dtype))}}));
  return std::move(outputs["y"]);
}

}  // namespace quantd
