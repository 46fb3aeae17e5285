// Quantizes one row in this process, with no server, and prints its codes and its scale.
#include <iostream>

#include "runtime/local_executor.h"
#include "tensor/buffer.h"

int main() {
  const float row[] = {1, -2, 0.5, 254};
  const quantd::Tensor x = {{quantd::DType::kFloat32, {1, 4}}, quantd::Borrow(row, sizeof(row))};

  const auto executor = quantd::LocalExecutor::Open({.devices = {"cpu"}});
  const absl::StatusOr<quantd::RunResult> result =
      executor.ok() ? executor->Run({.op = "dynamic_quant",
                                     .inputs = {quantd::Input::FromTensor("x", x)},
                                     .attributes = {{"dtype", "int8"}}})
                    : executor.status();
  if (!result.ok()) {
    std::cerr << result.status() << '\n';
    return 1;
  }
  for (const float code : quantd::ToFloats(result->outputs.at("y"))) std::cout << code << ' ';
  std::cout << "times " << quantd::ToFloats(result->outputs.at("scale"))[0] << '\n';
}
