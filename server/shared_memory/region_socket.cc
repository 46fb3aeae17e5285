#include "server/shared_memory/region_socket.h"

#include <poll.h>
#include <sys/socket.h>

#include <utility>
#include <vector>

#include "base/status_macros.h"

namespace quantd {
namespace {

// Each takes a descriptor, and gRPC needs the rest.
constexpr size_t kMostConnections = 256;

bool IsOwnUser(const Descriptor& socket) {
  ucred peer = {};
  socklen_t size = sizeof(peer);
  return getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 &&
         (peer.uid == geteuid() || peer.uid == 0);
}

}  // namespace

absl::StatusOr<std::unique_ptr<RegionSocket>> RegionSocket::Open(const std::string& address,
                                                                 Regions& regions,
                                                                 bool own_user_only) {
  QUANTD_ASSIGN_OR_RETURN(const sockaddr_un companion, CompanionOf(address));
  QUANTD_ASSIGN_OR_RETURN(auto listener, ListeningSocket::OpenUnix(companion, SOCK_SEQPACKET));
  return std::unique_ptr<RegionSocket>(
      new RegionSocket(std::move(listener), regions, own_user_only));
}

RegionSocket::RegionSocket(std::unique_ptr<ListeningSocket> listener, Regions& regions,
                           bool own_user_only)
    : listener_(std::move(listener)),
      regions_(regions),
      own_user_only_(own_user_only),
      thread_(&RegionSocket::Serve, this) {}

RegionSocket::~RegionSocket() {
  listener_->HangUp();
  thread_.join();
  for (const Connection& connection : connections_) regions_.Remove(connection.handle);
}

void RegionSocket::Serve() {
  while (true) {
    std::vector<pollfd> events = {{listener_->descriptor(), POLLIN}};
    for (const Connection& connection : connections_)
      events.push_back({connection.socket.get(), POLLIN});
    if (poll(events.data(), events.size(), -1) < 0) continue;
    if ((events[0].revents & POLLHUP) != 0) return;

    auto event = events.begin() + 1;
    for (auto connection = connections_.begin(); connection != connections_.end(); ++event) {
      // Anything that follows the registration, a hang-up above all, ends it.
      if (event->revents == 0 || (connection->handle.empty() && Register(*connection))) {
        ++connection;
      } else {
        regions_.Remove(connection->handle);
        connection = connections_.erase(connection);
      }
    }
    if (events[0].revents == 0) continue;
    Descriptor accepted = listener_->Accept(kDescriptorsKeptFromCallers);
    if (accepted && connections_.size() < kMostConnections &&
        (!own_user_only_ || IsOwnUser(accepted))) {
      connections_.push_back({std::move(accepted)});
    }
  }
}

bool RegionSocket::Register(Connection& connection) {
  const absl::StatusOr<std::string> handle = regions_.Add(ReceiveDescriptor(connection.socket));
  connection.handle = handle.value_or("");
  const std::string answer = handle.ok() ? kRegionAccepted + *handle
                                         : kRegionRefused + std::string(handle.status().message());
  return send(connection.socket.get(), answer.data(), answer.size(), MSG_NOSIGNAL) > 0 &&
         handle.ok();
}

}  // namespace quantd
