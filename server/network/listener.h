#pragma once

#include <chrono>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "absl/status/statusor.h"
#include "grpcpp/server.h"
#include "grpcpp/server_builder.h"
#include "server/network/listening_socket.h"

namespace quantd {

// A gRPC server, and the sockets that bring it connections.
class Listener {
 public:
  // Takes the addresses. Connections wait until Serve.
  static absl::StatusOr<std::unique_ptr<Listener>> Open(const std::vector<std::string>& addresses);
  ~Listener() { Stop(std::chrono::system_clock::now()); }

  // `builder` has its services and limits. Connections leave the `kept_descriptors` alone.
  absl::Status Serve(grpc::ServerBuilder& builder,
                     std::shared_ptr<grpc::ServerCredentials> credentials, int kept_descriptors);
  // Gives the addresses up, and at `deadline` cancels the calls that are still running.
  void Stop(std::chrono::system_clock::time_point deadline);

  // With their real ports.
  const std::vector<std::string>& addresses() const { return addresses_; }
  std::shared_ptr<grpc::Channel> InProcessChannel() { return server_->InProcessChannel({}); }

 private:
  Listener() = default;

  void AcceptUntilHangUp(int kept_descriptors);

  std::vector<std::string> addresses_;
  ListeningSocket::List sockets_;
  std::unique_ptr<grpc::experimental::ExternalConnectionAcceptor> acceptor_;
  std::unique_ptr<grpc::Server> server_;
  std::thread thread_;
};

}  // namespace quantd
