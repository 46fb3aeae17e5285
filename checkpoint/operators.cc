#include "checkpoint/operators.h"

#include <utility>

#include "base/status_macros.h"

namespace quantd {

absl::StatusOr<Operators::Tensors> Operators::Run(const std::string& op, const Tensors& inputs,
                                                  Attributes attributes) const {
  Call call = {.op = op, .attributes = std::move(attributes), .device = device_};
  for (const auto& [name, tensor] : inputs) call.inputs.push_back(Input::FromTensor(name, tensor));
  absl::StatusOr<RunResult> result = executor_->Run(call);
  if (absl::IsFailedPrecondition(result.status()) && !device_.empty() && device_ != "cpu") {
    call.device = "cpu";
    if (absl::StatusOr<RunResult> on_cpu = executor_->Run(call);
        !absl::IsFailedPrecondition(on_cpu.status()))
      result = std::move(on_cpu);
  }
  QUANTD_RETURN_IF_ERROR(result.status());
  return std::move(result->outputs);
}

absl::StatusOr<Tensor> Operators::Cast(const Tensor& x, DType dtype) const {
  if (x.spec.dtype == dtype) return x;
  QUANTD_ASSIGN_OR_RETURN(Tensors outputs,
                          Run("dtype_cast", {{"x", x}}, {{"dtype", std::string(NameOf(dtype))}}));
  return std::move(outputs["y"]);
}

}  // namespace quantd
