#pragma once

#include <map>
#include <string>

#include "absl/status/statusor.h"
#include "client/cli/connection.h"
#include "tensor/attribute.h"
#include "tensor/tensor.h"

namespace quantd::cli {

// Runs operators on tensors in memory, for work that takes many calls. Thread-safe.
class Operators {
 public:
  using Tensors = std::map<std::string, Tensor>;

  // Fails if the service cannot be reached, before any work starts.
  static absl::StatusOr<Operators> Connect(Connection& connection);

  absl::StatusOr<Tensors> Run(const std::string& op, const Tensors& inputs,
                              Attributes attributes) const;

  absl::StatusOr<Tensor> Cast(const Tensor& x, DType dtype) const;

 private:
  Operators(const Client& client, std::string device)
      : client_(&client), device_(std::move(device)) {}

  const Client* client_;
  std::string device_;
};

}  // namespace quantd::cli
