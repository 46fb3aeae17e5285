#pragma once

#include <list>
#include <memory>
#include <string>
#include <thread>

#include "absl/status/statusor.h"
#include "base/descriptor.h"
#include "server/network/listening_socket.h"
#include "server/shared_memory/regions.h"

namespace quantd {

// The companion of a Unix socket, over which callers pass the descriptors that gRPC cannot carry.
// Each connection registers one region, which lasts until it closes.
class RegionSocket {
 public:
  // `address` is the gRPC socket's. With `own_user_only`, other users are refused: a server that
  // authenticates its callers must not let just anyone hold its memory.
  static absl::StatusOr<std::unique_ptr<RegionSocket>> Open(const std::string& address,
                                                            Regions& regions, bool own_user_only);
  ~RegionSocket();

 private:
  struct Connection {
    Descriptor socket;
    std::string handle;  // Empty until it has registered.
  };

  RegionSocket(std::unique_ptr<ListeningSocket> listener, Regions& regions, bool own_user_only);

  void Serve();
  bool Register(Connection& connection);

  const std::unique_ptr<ListeningSocket> listener_;
  Regions& regions_;
  const bool own_user_only_;
  std::list<Connection> connections_;
  std::thread thread_;
};

}  // namespace quantd
