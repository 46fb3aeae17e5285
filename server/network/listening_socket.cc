#include "server/network/listening_socket.h"

#include <fcntl.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <cerrno>
#include <cstring>
#include <filesystem>
#include <set>
#include <utility>

#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "absl/time/clock.h"
#include "base/log.h"
#include "base/process_limits.h"
#include "base/status_macros.h"
#include "base/text.h"
#include "transport/address.h"

namespace quantd {
namespace {

constexpr int kSocketFlags = SOCK_CLOEXEC | SOCK_NONBLOCK;
// How long sent bytes may go unacknowledged before the peer counts as gone. It is gRPC's default.
constexpr int kPeerTimeoutMs = 20'000;
constexpr absl::Duration kPauseWithoutDescriptors = absl::Milliseconds(50);

absl::Status CannotListen(absl::string_view address, absl::string_view why, absl::string_view fix) {
  return absl::UnavailableError(
      absl::StrFormat("cannot listen on %s: %s; %s", Printable(address), why, fix));
}

void SetOption(const Descriptor& socket, int level, int option, int value) {
  setsockopt(socket.get(), level, option, &value, sizeof(value));
}

bool Listen(const Descriptor& socket, const void* address, socklen_t size) {
  return bind(socket.get(), static_cast<const sockaddr*>(address), size) == 0 &&
         listen(socket.get(), SOMAXCONN) == 0;
}

// Both families of address have their port in the same place.
in_port_t& PortOf(void* address) { return static_cast<sockaddr_in*>(address)->sin_port; }

ino_t SocketFileAt(const char* path) {
  struct stat file = {};
  return lstat(path, &file) == 0 && S_ISSOCK(file.st_mode) ? file.st_ino : 0;
}

bool IsAbandoned(const sockaddr_un& address, int type) {
  const Descriptor probe(socket(AF_UNIX, type | kSocketFlags, 0));
  return SocketFileAt(address.sun_path) != 0 &&
         connect(probe.get(), reinterpret_cast<const sockaddr*>(&address), sizeof(address)) != 0 &&
         errno == ECONNREFUSED;
}

}  // namespace

absl::StatusOr<ListeningSocket::List> ListeningSocket::Open(const std::string& address) {
  if (!IsUnixSocket(address)) return OpenTcp(address);
  QUANTD_ASSIGN_OR_RETURN(const sockaddr_un path, UnixSocketAt(SocketPathOf(address)));
  List sockets;
  QUANTD_ASSIGN_OR_RETURN(sockets.emplace_back(), OpenUnix(path, SOCK_STREAM));
  return sockets;
}

absl::StatusOr<std::unique_ptr<ListeningSocket>> ListeningSocket::OpenUnix(
    const sockaddr_un& address, int type) {
  const char* const path = address.sun_path;
  // Without the lock, two servers that start together could each find the socket abandoned.
  const std::filesystem::path folder = "." / std::filesystem::path(path).parent_path();
  const Descriptor lock(open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  for (int tries = 100;
       flock(lock.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK && tries > 0; --tries) {
    absl::SleepFor(absl::Milliseconds(10));
  }
  if (IsAbandoned(address, type)) unlink(path);

  Descriptor socket(::socket(AF_UNIX, type | kSocketFlags, 0));
  if (!Listen(socket, &address, sizeof(address))) {
    if (errno != EADDRINUSE) return CannotListen(path, std::strerror(errno), "check its folder");
    return SocketFileAt(path) != 0
               ? CannotListen(path, "it is in use by a running server",
                              "stop that one, or take another path")
               : CannotListen(path, "a file that is no socket is there", "take another path");
  }
  std::unique_ptr<ListeningSocket> listening(new ListeningSocket(std::move(socket)));
  listening->path_ = std::filesystem::absolute(path);
  listening->file_ = SocketFileAt(path);
  return listening;
}

absl::StatusOr<ListeningSocket::List> ListeningSocket::OpenTcp(const std::string& address) {
  constexpr absl::string_view kFix = "check that it is an address of this machine and not in use";
  const HostPort wanted = ParseHostPort(address).value();
  const std::string host = absl::StrReplaceAll(wanted.host, {{"[", ""}, {"]", ""}});
  // As in gRPC, the wildcard of either family stands for both.
  const bool is_wildcard = host == "0.0.0.0" || host == "::";
  const addrinfo hints = {.ai_flags = AI_PASSIVE, .ai_socktype = SOCK_STREAM};
  addrinfo* first = nullptr;
  if (const int error = getaddrinfo(is_wildcard ? nullptr : host.c_str(), "0", &hints, &first))
    return CannotListen(address, gai_strerror(error), kFix);
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(first, freeaddrinfo);

  List sockets;
  std::set<std::string> seen;
  int error = 0;
  for (addrinfo* one = first; one != nullptr; one = one->ai_next) {
    if (!seen.emplace(reinterpret_cast<const char*>(one->ai_addr), one->ai_addrlen).second)
      continue;
    PortOf(one->ai_addr) = htons(sockets.empty() ? wanted.port : sockets.front()->port_);
    Descriptor socket(::socket(one->ai_family, SOCK_STREAM | kSocketFlags, 0));
    if (socket) {
      SetOption(socket, SOL_SOCKET, SO_REUSEADDR, 1);
      if (one->ai_family == AF_INET6) SetOption(socket, IPPROTO_IPV6, IPV6_V6ONLY, 1);
      // Connections inherit these.
      SetOption(socket, IPPROTO_TCP, TCP_NODELAY, 1);
      SetOption(socket, IPPROTO_TCP, TCP_USER_TIMEOUT, kPeerTimeoutMs);
    }
    if (!socket || !Listen(socket, one->ai_addr, one->ai_addrlen)) {
      error = errno;
      // A name may well have an address of a family that this machine lacks.
      if (error == EAFNOSUPPORT || error == EADDRNOTAVAIL) continue;
      return CannotListen(address, std::strerror(error), kFix);
    }
    getsockname(socket.get(), one->ai_addr, &one->ai_addrlen);
    sockets.emplace_back(new ListeningSocket(std::move(socket)))->port_ =
        ntohs(PortOf(one->ai_addr));
  }
  if (sockets.empty()) return CannotListen(address, std::strerror(error), kFix);
  return sockets;
}

ListeningSocket::~ListeningSocket() {
  if (file_ != 0 && SocketFileAt(path_.c_str()) == file_) unlink(path_.c_str());
}

Descriptor ListeningSocket::Accept(int kept_descriptors) {
  const bool has_room = HasSpareDescriptor(kept_descriptors);
  Descriptor connection(accept4(socket_.get(), nullptr, nullptr, kSocketFlags));
  // The connection goes on waiting then, and its caller would be back at once.
  if (!connection && errno != EAGAIN && errno != ECONNABORTED && errno != EINVAL)
    absl::SleepFor(kPauseWithoutDescriptors);
  if (!has_room && !has_warned_) {
    Log(LogLevel::kWarning,
        "new connections are refused until others close, because the process is near its limit of "
        "%d open files; raise that with ulimit -n or LimitNOFILE",
        sysconf(_SC_OPEN_MAX));
  }
  has_warned_ = !has_room;
  return has_room ? std::move(connection) : Descriptor();
}

void ListeningSocket::HangUp() const { shutdown(socket_.get(), SHUT_RDWR); }

}  // namespace quantd
