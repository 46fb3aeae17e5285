#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"

namespace quantd {
class Client;
class Server;
}  // namespace quantd

namespace quantd::cli {

// The way to the service: a remote server, or one in this process. Nothing starts until it is used.
class Connection {
 public:
  // An empty `address` means a server in this process, and an empty `device` any device.
  Connection(std::string address, std::string device);
  ~Connection();

  // The client lives as long as this object.
  absl::StatusOr<const Client*> client();

  // What to pin each call to.
  const std::string& device() const { return device_; }

 private:
  std::string address_;
  std::string device_;
  std::unique_ptr<Server> server_;
  std::unique_ptr<Client> client_;
};

}  // namespace quantd::cli
