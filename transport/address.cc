#include "transport/address.h"

#include <arpa/inet.h>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "base/errors.h"
#include "base/text.h"

namespace quantd {

std::optional<HostPort> ParseHostPort(absl::string_view address) {
  const size_t colon = address.rfind(':');
  uint32_t port = 0;
  if (colon == absl::string_view::npos || colon == 0 ||
      !absl::SimpleAtoi(address.substr(colon + 1), &port) || port > UINT16_MAX) {
    return std::nullopt;
  }
  return HostPort{std::string(address.substr(0, colon)), static_cast<int>(port)};
}

bool IsUnixSocket(absl::string_view address) { return absl::StartsWith(address, "unix:"); }

std::string SocketPathOf(absl::string_view address) {
  return std::string(absl::StripPrefix(absl::StripPrefix(address, "unix:"), "//"));
}

bool IsIpv4(absl::string_view address) {
  const std::optional<HostPort> parsed = ParseHostPort(address);
  in_addr ignored = {};
  return parsed && inet_pton(AF_INET, parsed->host.c_str(), &ignored) == 1;
}

bool IsLocal(absl::string_view address) {
  if (IsUnixSocket(address)) return true;
  if (IsIpv4(address)) return absl::StartsWith(address, "127.");
  const std::optional<HostPort> parsed = ParseHostPort(address);
  return parsed && (parsed->host == "localhost" || parsed->host == "[::1]");
}

absl::StatusOr<sockaddr_un> UnixSocketAt(const std::string& path) {
  sockaddr_un socket = {.sun_family = AF_UNIX};
  if (path.empty() || path.size() >= sizeof(socket.sun_path)) {
    return Invalid("%s is no path for a socket; use one of 1 to %d bytes", Quote(path),
                   sizeof(socket.sun_path) - 1);
  }
  path.copy(socket.sun_path, path.size());
  return socket;
}

}  // namespace quantd
