#pragma once

#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace grpc {
class Channel;
}

namespace quantd {

class Engine;

struct ServerOptions {
  // Each is HOST:PORT or unix:PATH; port 0 picks a free one. With none, the server is reached only
  // through InProcessChannel.
  std::vector<std::string> listen;
  // Kinds of device, or "auto" for every one found.
  std::vector<std::string> devices = {"auto"};
  // The CPU device's threads. 0 means one for each core that the process may use.
  int threads = 0;
  // How long running calls may take to finish when the server is destroyed.
  absl::Duration grace_period = absl::Seconds(10);
};

// A running Quantd service. It stops when destroyed; start no call on it after that.
class Server {
 public:
  static absl::StatusOr<std::unique_ptr<Server>> Start(const ServerOptions& options);
  // Serves `engine` instead of one made from the options' devices.
  static absl::StatusOr<std::unique_ptr<Server>> Start(const ServerOptions& options,
                                                       std::unique_ptr<Engine> engine);

  virtual ~Server() = default;

  // The addresses listened on, with their real ports.
  virtual const std::vector<std::string>& addresses() const = 0;
  virtual std::shared_ptr<grpc::Channel> InProcessChannel() = 0;
};

}  // namespace quantd
