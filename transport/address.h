// The addresses that servers listen on and clients call.
#pragma once

#include <sys/un.h>

#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace quantd {

inline constexpr const char* kDefaultAddress = "127.0.0.1:50051";

struct HostPort {
  std::string host;  // An IPv6 address keeps its brackets.
  int port = 0;
};

// Returns nothing unless `address` is HOST:PORT.
std::optional<HostPort> ParseHostPort(absl::string_view address);

bool IsUnixSocket(absl::string_view address);
// The PATH of unix:PATH.
std::string SocketPathOf(absl::string_view address);
bool IsIpv4(absl::string_view address);
// Whether traffic to `address` is sure to stay on this machine.
bool IsLocal(absl::string_view address);

absl::StatusOr<sockaddr_un> UnixSocketAt(const std::string& path);

}  // namespace quantd
