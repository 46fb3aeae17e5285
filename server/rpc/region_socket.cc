#include "server/rpc/region_socket.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <cerrno>
#include <chrono>
#include <filesystem>
#include <utility>
#include <vector>

#include "base/status_macros.h"
#include "base/text.h"

namespace quantd {
namespace {

// Each takes a descriptor, and gRPC needs the rest.
constexpr size_t kMostConnections = 256;
constexpr std::chrono::milliseconds kPauseWithoutDescriptors(100);

ino_t FileAt(const sockaddr_un& address) {
  struct stat file = {};
  return stat(address.sun_path, &file) == 0 ? file.st_ino : 0;
}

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
  // A server that was killed leaves its socket behind.
  if (std::error_code ignored; std::filesystem::is_socket(companion.sun_path, ignored))
    unlink(companion.sun_path);
  Descriptor listener(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  if (bind(listener.get(), reinterpret_cast<const sockaddr*>(&companion), sizeof(companion)) != 0 ||
      listen(listener.get(), SOMAXCONN) != 0) {
    return absl::ErrnoToStatus(errno, "cannot listen on " + Quote(companion.sun_path));
  }
  return std::unique_ptr<RegionSocket>(
      new RegionSocket(companion, std::move(listener), regions, own_user_only));
}

RegionSocket::RegionSocket(const sockaddr_un& address, Descriptor listener, Regions& regions,
                           bool own_user_only)
    : address_(address),
      file_(FileAt(address)),
      listener_(std::move(listener)),
      regions_(regions),
      own_user_only_(own_user_only),
      thread_(&RegionSocket::Serve, this) {}

RegionSocket::~RegionSocket() {
  if (FileAt(address_) == file_) unlink(address_.sun_path);
  shutdown(listener_.get(), SHUT_RDWR);
  thread_.join();
  for (const Connection& connection : connections_) regions_.Remove(connection.handle);
}

void RegionSocket::Serve() {
  while (true) {
    std::vector<pollfd> events = {{listener_.get(), POLLIN}};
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
    Descriptor accepted(accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
    if (!accepted && errno != EAGAIN) std::this_thread::sleep_for(kPauseWithoutDescriptors);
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
