#include "server/network/listener.h"

#include <poll.h>

#include <utility>

#include "absl/strings/str_cat.h"
#include "base/status_macros.h"
#include "transport/address.h"

namespace quantd {
namespace {

// gRPC would let a connection that says nothing keep its descriptor for two minutes.
constexpr int kHandshakeTimeoutMs = 10'000;

}  // namespace

absl::StatusOr<std::unique_ptr<Listener>> Listener::Open(
    const std::vector<std::string>& addresses) {
  std::unique_ptr<Listener> listener(new Listener);
  for (const std::string& address : addresses) {
    QUANTD_ASSIGN_OR_RETURN(ListeningSocket::List sockets, ListeningSocket::Open(address));
    listener->addresses_.push_back(
        IsUnixSocket(address)
            ? address
            : absl::StrCat(ParseHostPort(address)->host, ":", sockets[0]->port()));
    std::ranges::move(sockets, std::back_inserter(listener->sockets_));
  }
  return listener;
}

absl::Status Listener::Serve(grpc::ServerBuilder& builder,
                             std::shared_ptr<grpc::ServerCredentials> credentials,
                             int kept_descriptors) {
  builder.AddChannelArgument(GRPC_ARG_SERVER_HANDSHAKE_TIMEOUT_MS, kHandshakeTimeoutMs);
  // Nothing serves these statistics, and each call would pay for them.
  builder.AddChannelArgument(GRPC_ARG_ENABLE_CHANNELZ, 0);
  // gRPC would inflate a compressed message past every limit. CallReactor refuses it instead.
  builder.AddChannelArgument(GRPC_ARG_ENABLE_PER_MESSAGE_DECOMPRESSION, 0);
  if (!sockets_.empty()) {
    acceptor_ = builder.experimental().AddExternalConnectionAcceptor(
        grpc::ServerBuilder::experimental_type::ExternalConnectionType::FROM_FD,
        std::move(credentials));
  }
  server_ = builder.BuildAndStart();
  if (server_ == nullptr) return absl::InternalError("gRPC could not start its server");
  if (acceptor_) thread_ = std::thread(&Listener::AcceptUntilHangUp, this, kept_descriptors);
  return absl::OkStatus();
}

void Listener::Stop(std::chrono::system_clock::time_point deadline) {
  if (thread_.joinable()) {
    sockets_.front()->HangUp();
    thread_.join();
  }
  sockets_.clear();
  if (server_ != nullptr) server_->Shutdown(deadline);
}

void Listener::AcceptUntilHangUp(int kept_descriptors) {
  std::vector<pollfd> events;
  events.reserve(sockets_.size());
  for (const auto& socket : sockets_) events.push_back({socket->descriptor(), POLLIN});
  while (true) {
    if (poll(events.data(), events.size(), -1) < 0) continue;
    if ((events.front().revents & POLLHUP) != 0) return;
    for (size_t i = 0; i < events.size(); ++i) {
      if (events[i].revents == 0) continue;
      Descriptor connection = sockets_[i]->Accept(kept_descriptors);
      if (!connection) continue;
      grpc::experimental::ExternalConnectionAcceptor::NewConnectionParameters parameters = {
          .listener_fd = events[i].fd, .fd = std::move(connection).Release()};
      acceptor_->HandleNewConnection(&parameters);
    }
  }
}

}  // namespace quantd
