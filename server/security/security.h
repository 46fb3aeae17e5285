#pragma once

#include <array>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "base/ticker.h"
#include "server/options.h"
#include "transport/credentials.h"

namespace grpc {
class ServerContextBase;
class ServerCredentials;
}  // namespace grpc

namespace quantd {

// Who may connect and call. It reads its files again each second, and keeps the last good contents
// of each in force. Thread-safe.
class Security {
 public:
  // Checks the files, and that `options` are enough for each of `addresses`.
  static absl::StatusOr<std::unique_ptr<Security>> Create(
      const SecurityOptions& options, const std::vector<std::string>& addresses);

  // For one server, which this object outlives.
  std::shared_ptr<grpc::ServerCredentials> MakeCredentials();

  // Returns who the caller is, for the log. That is empty if anyone may call.
  absl::StatusOr<std::string> Authenticate(const grpc::ServerContextBase& context) const;

  // How the latest reading of "certificate", "client_ca" and "tokens" went, for those in use.
  std::map<std::string, absl::Status> LatestReadings() const;

 private:
  // Comparing digests takes a time that says nothing of the token.
  using Digest = std::array<uint8_t, 32>;
  class TlsCredentials;

  explicit Security(SecurityOptions options) : options_(std::move(options)) {}

  static Digest DigestOf(absl::string_view token);
  absl::Status LoadKeyPair();
  absl::Status LoadClientCa();
  absl::Status LoadTokens();
  // Returns the outcome for each kind of file in use.
  std::map<std::string, absl::Status> Load();
  void Reload();

  const SecurityOptions options_;
  mutable std::mutex mutex_;
  KeyPair key_pair_;
  std::string client_ca_;
  bool tls_changed_ = false;  // Since gRPC last took the two above.
  std::vector<Digest> tokens_;
  size_t longest_token_ = 0;
  std::map<std::string, absl::Status> readings_;
  std::optional<Ticker> reloader_;
};

}  // namespace quantd
