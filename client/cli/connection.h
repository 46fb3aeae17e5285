#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "client/cli/arguments.h"
#include "client/cpp/options.h"

namespace quantd {
class Client;
class Server;
}  // namespace quantd

namespace quantd::cli {

// The way to the service: a remote server, or one in this process. Nothing starts until it is used.
class Connection {
 public:
  static absl::Span<const Flag> Flags();
  // Takes from the environment what `flags` leave out.
  static absl::StatusOr<std::unique_ptr<Connection>> FromFlags(const FlagValues& flags);

  // An empty `address` means a server in this process, and an empty `device` any device.
  Connection(std::string address, std::string device, ClientOptions options = {});
  ~Connection();

  // The client lives as long as this object.
  absl::StatusOr<const Client*> client();
  // A client for health checks, which is never of a server in this process.
  absl::StatusOr<Client> Probe() const;

  // What to pin each call to.
  const std::string& device() const { return device_; }

 private:
  std::string address_;
  std::string device_;
  ClientOptions options_;
  std::unique_ptr<Server> server_;
  std::unique_ptr<Client> client_;
};

}  // namespace quantd::cli
