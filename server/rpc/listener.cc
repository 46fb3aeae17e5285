#include "server/rpc/listener.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "base/text.h"
#include "grpcpp/health_check_service_interface.h"
#include "proto/address.h"

namespace quantd {

absl::StatusOr<Listener> Listener::Start(
    grpc::ServerBuilder& builder, const std::vector<std::string>& addresses,
    const std::shared_ptr<grpc::ServerCredentials>& credentials) {
  grpc::EnableDefaultHealthCheckService(true);
  // Otherwise a second server on the same port would silently take half of the connections.
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  // Nothing serves these statistics, and each call would pay for them.
  builder.AddChannelArgument(GRPC_ARG_ENABLE_CHANNELZ, 0);
  // A compressed message would be inflated past every limit.
  builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_GZIP, false);
  builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_DEFLATE, false);
  std::vector<int> ports(addresses.size());
  for (size_t i = 0; i < addresses.size(); ++i)
    builder.AddListeningPort(addresses[i], credentials, &ports[i]);

  Listener listener = {builder.BuildAndStart(), addresses};
  if (listener.server == nullptr) {
    return absl::UnavailableError(absl::StrFormat(
        "cannot listen on %s; check that it is an address of this machine and not in use",
        Printable(absl::StrJoin(addresses, " and "))));
  }
  for (size_t i = 0; i < addresses.size(); ++i) {
    if (!IsUnixSocket(addresses[i]))
      listener.addresses[i] = absl::StrCat(ParseHostPort(addresses[i])->host, ":", ports[i]);
  }
  listener.server->GetHealthCheckService()->SetServingStatus("liveness", true);
  listener.SetReady(true);
  return listener;
}

void Listener::SetReady(bool ready) const {
  if (server == nullptr) return;
  for (const char* service : {"", "quantd.v1.Quantd"})
    server->GetHealthCheckService()->SetServingStatus(service, ready);
}

}  // namespace quantd
