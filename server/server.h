#pragma once

#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "server/options.h"

namespace grpc {
class Channel;
}

namespace quantd {

class Engine;

// A running Quantd service. When it is destroyed it reports that it is not ready, takes no more
// calls, and gives those that are running the grace period. Start no in-process call after that.
class Server {
 public:
  static absl::StatusOr<std::unique_ptr<Server>> Start(const ServerOptions& options);
  // Serves `engine` instead of one made from the options' devices, threads and budget.
  static absl::StatusOr<std::unique_ptr<Server>> Start(const ServerOptions& options,
                                                       std::unique_ptr<Engine> engine);

  virtual ~Server() = default;

  // The addresses listened on, with their real ports.
  virtual const std::vector<std::string>& addresses() const = 0;
  virtual const std::string& health_address() const = 0;
  virtual const std::string& metrics_address() const = 0;
  virtual std::shared_ptr<grpc::Channel> InProcessChannel() = 0;

  // Tells health checks that the server is about to stop. It still takes calls.
  virtual void DropReadiness() = 0;
};

}  // namespace quantd
