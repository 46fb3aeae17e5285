#pragma once

#include <array>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "server/rpc/options.h"
#include "server/rpc/ticker.h"

namespace grpc {
class ServerContextBase;
class ServerCredentials;
}  // namespace grpc

namespace quantd {

// Who may connect and call. Thread-safe.
class Security {
 public:
  // Checks the files, and that `options` are enough for each of `addresses`.
  static absl::StatusOr<std::unique_ptr<Security>> Create(
      const SecurityOptions& options, const std::vector<std::string>& addresses);

  std::shared_ptr<grpc::ServerCredentials> MakeCredentials() const;

  // Returns who the caller is, for the log. That is empty if anyone may call.
  absl::StatusOr<std::string> Authenticate(const grpc::ServerContextBase& context) const;

 private:
  // Comparing digests takes a time that says nothing of the token.
  using Digest = std::array<uint8_t, 32>;

  explicit Security(SecurityOptions options) : options_(std::move(options)) {}

  static Digest DigestOf(absl::string_view token);
  absl::Status LoadTokens();
  void ReloadTokens();

  const SecurityOptions options_;
  mutable std::mutex mutex_;
  std::vector<Digest> tokens_;
  absl::Status last_reload_;
  std::optional<Ticker> reloader_;
};

}  // namespace quantd
