// What both ends know of shared memory. docs/protocol.md describes the exchange.
#pragma once

#include <sys/un.h>

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "base/descriptor.h"
#include "tensor/buffer.h"

namespace quantd {

inline constexpr size_t kRegionHandleBytes = 16;
// The first byte of the server's answer to a descriptor. The handle or the reason follows.
inline constexpr char kRegionAccepted = '+';
inline constexpr char kRegionRefused = '-';

struct SharedRange {
  std::string region;
  int64_t offset = 0;
  int64_t size = 0;

  friend bool operator==(const SharedRange&, const SharedRange&) = default;
};

// The socket that takes regions for the server at `address`, which is unix:PATH.
absl::StatusOr<sockaddr_un> CompanionOf(absl::string_view address);

// Maps a whole region for reading and writing. The mapping outlives `memory`.
absl::StatusOr<Buffer> MapRegion(const Descriptor& memory, int64_t size);

absl::Status SendDescriptor(const Descriptor& socket, const Descriptor& sent);
// Does not wait. The result is empty if the peer hung up, or sent a message without one.
Descriptor ReceiveDescriptor(const Descriptor& socket);

}  // namespace quantd
