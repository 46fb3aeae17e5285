#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "base/math.h"

namespace quantd {

// The files are read again each second. With both a client CA and tokens, either admits a caller.
struct SecurityOptions {
  std::string tls_cert;
  std::string tls_key;
  std::string tls_client_ca;
  std::string token_file;
  // Allows an address beyond loopback without TLS and authentication.
  bool insecure = false;
};

struct Limits {
  // Over all connections and protocols.
  int max_calls = 1024;
  int64_t max_message_bytes = 256 * kMiB;
  // How long a call may wait for memory.
  absl::Duration queue_timeout = absl::Seconds(2);
  // How long a caller may keep its call waiting, and the pace that makes up for that.
  absl::Duration idle_timeout = absl::Seconds(30);
  int64_t min_bytes_per_second = 64 * kKiB;
  // When a client is asked to reconnect, which is how it finds new replicas. Calls carry on.
  absl::Duration max_connection_age = absl::Minutes(5);
};

// Tells the time since any fixed moment, and never goes back.
using Clock = std::function<absl::Duration()>;

struct ServerOptions {
  // Each is HOST:PORT or unix:PATH; port 0 picks a free one. With none, the server is reached only
  // through InProcessChannel.
  std::vector<std::string> listen;
  // Kinds of device, or "auto" for every one found.
  std::vector<std::string> devices = {"auto"};
  // The CPU device's threads. 0 means one for each core that the process may use.
  int threads = 0;
  // 0 means half of the memory that the process may use.
  int64_t memory_budget = 0;
  // How long running calls may take to finish when the server is destroyed.
  absl::Duration grace_period = absl::Seconds(25);
  // Plaintext ports for gRPC's health service and for Prometheus. Empty means none.
  std::string health_listen;
  std::string metrics_listen;
  SecurityOptions security;
  Limits limits;
  // What the limits are measured by. Unset, it is the system's steady clock.
  Clock clock;
};

}  // namespace quantd
