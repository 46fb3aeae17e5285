// Casts three bytes to float32 on the server at the given address, and prints them.
#include <iostream>

#include "client/cpp/client.h"

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  const quantd::Tensor x = {{quantd::DType::kInt8, {3}}, absl::Cord("\x01\xFE\x7F")};
  const absl::StatusOr<quantd::RunResult> result =
      quantd::Client(argv[1]).Run({.op = "dtype_cast",
                                   .inputs = {quantd::Input::FromTensor("x", x)},
                                   .attributes = {{"dtype", "float32"}}});
  if (!result.ok()) {
    std::cerr << result.status() << '\n';
    return 1;
  }
  for (const float value : quantd::ToFloats(result->outputs.at("y"))) std::cout << value << ';';
}
