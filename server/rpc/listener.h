#pragma once

#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "grpcpp/server.h"
#include "grpcpp/server_builder.h"

namespace quantd {

// A started gRPC server. Its health service reports "" and "quantd.v1.Quantd" for readiness, and
// "liveness" for as long as it answers.
struct Listener {
  // `builder` has its services and limits.
  static absl::StatusOr<Listener> Start(
      grpc::ServerBuilder& builder, const std::vector<std::string>& addresses,
      const std::shared_ptr<grpc::ServerCredentials>& credentials);

  void SetReady(bool ready) const;

  std::unique_ptr<grpc::Server> server;  // Null if it has not started.
  std::vector<std::string> addresses;    // With their real ports.
};

}  // namespace quantd
