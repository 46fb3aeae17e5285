#include "proto/address.h"

#include <arpa/inet.h>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"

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

}  // namespace quantd
