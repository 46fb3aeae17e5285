#include "client/cli/connection.h"

#include <utility>

#include "base/status_macros.h"
#include "client/cpp/client.h"
#include "server/rpc/server.h"

namespace quantd::cli {

Connection::Connection(std::string address, std::string device)
    : address_(std::move(address)), device_(device == "auto" ? "" : std::move(device)) {}

Connection::~Connection() = default;

absl::StatusOr<const Client*> Connection::client() {
  if (client_ != nullptr) return client_.get();
  if (address_.empty()) {
    ServerOptions options;
    if (!device_.empty()) options.devices = {device_.substr(0, device_.find(':'))};
    QUANTD_ASSIGN_OR_RETURN(server_, Server::Start(options));
    client_ = std::make_unique<Client>(server_->InProcessChannel());
  } else {
    client_ = std::make_unique<Client>(address_);
  }
  return client_.get();
}

}  // namespace quantd::cli
