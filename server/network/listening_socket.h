// The server's sockets. gRPC's own would take a Unix socket from a server that is still running,
// and would never accept again once the process had run out of descriptors.
#pragma once

#include <sys/types.h>
#include <sys/un.h>

#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "base/descriptor.h"

namespace quantd {

// The descriptors that callers may not take, so that the server can still read its credentials and
// answer its probes; and those that probes may not take either.
inline constexpr int kDescriptorsKeptFromCallers = 32;
inline constexpr int kDescriptorsKeptFromProbes = 12;

class ListeningSocket {
 public:
  using List = std::vector<std::unique_ptr<ListeningSocket>>;

  // `address` is unix:PATH, or HOST:PORT for a socket on each of the host's addresses.
  static absl::StatusOr<List> Open(const std::string& address);
  // Takes the place of a socket that nothing listens on any more, but of nothing else.
  static absl::StatusOr<std::unique_ptr<ListeningSocket>> OpenUnix(const sockaddr_un& address,
                                                                   int type);

  ListeningSocket(const ListeningSocket&) = delete;
  ListeningSocket& operator=(const ListeningSocket&) = delete;
  // Removes a Unix socket's file.
  ~ListeningSocket();

  int descriptor() const { return socket_.get(); }
  int port() const { return port_; }

  // Returns a waiting connection, which does not block, or else an empty descriptor. One that would
  // take of the `kept_descriptors` is closed, so that its client tries another replica.
  Descriptor Accept(int kept_descriptors);
  // Makes the descriptor report POLLHUP, which wakes a thread that polls it.
  void HangUp() const;

 private:
  explicit ListeningSocket(Descriptor socket) : socket_(std::move(socket)) {}

  static absl::StatusOr<List> OpenTcp(const std::string& address);

  const Descriptor socket_;
  int port_ = 0;
  std::string path_;
  ino_t file_ = 0;  // Tells the file at `path_` from a successor's.
  bool has_warned_ = false;
};

}  // namespace quantd
