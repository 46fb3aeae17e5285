// Reads a float or quantized model's weights as floats, one at a time, for a program that runs it.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "checkpoint/model.h"
#include "checkpoint/operators.h"
#include "checkpoint/source_tensor.h"
#include "io/json.h"

namespace quantd {

// Tensors have the names of a plan's steps, and known stacks of experts are split. Thread-safe.
class ModelReader {
 public:
  static absl::StatusOr<ModelReader> Open(const std::string& folder);

  const Model& model() const { return model_; }

  // For each tensor its name, dtype and shape, whether it is stored quantized, and where it lies in
  // a stack.
  Json ListTensors() const;
  // The values of each tensor that serves activations, by its name. The weights may be floats.
  absl::StatusOr<Json> ActivationScales() const;

  // `destination` has room for the whole tensor.
  absl::Status Read(const Operators& operators, absl::string_view name, void* destination) const;

 private:
  // What an expert's matrix was split from.
  struct Stack {
    std::string name;
    bool is_transposed = false;
  };
  struct Entry {
    SourceTensor tensor;
    std::optional<Stack> stack;
  };

  explicit ModelReader(Model model) : model_(std::move(model)) {}

  Model model_;
  std::map<std::string, Entry, std::less<>> entries_;
};

}  // namespace quantd
