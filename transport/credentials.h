// The files that clients and servers prove themselves with. gRPC would take a bad one in silence,
// and then fail every connection. No error shows a file's contents.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace quantd {

inline constexpr const char* kAuthorizationKey = "authorization";
inline constexpr const char* kBearerPrefix = "Bearer ";

struct KeyPair {
  std::string certificates;
  std::string key;

  friend bool operator==(const KeyPair&, const KeyPair&) = default;
};

// Each returns PEM text.
absl::StatusOr<std::string> ReadCertificates(const std::string& path);
absl::StatusOr<KeyPair> ReadKeyPair(const std::string& certificate_path,
                                    const std::string& key_path);

// Fails if a server that showed `pair`, which comes from ReadKeyPair, would fail its handshakes.
absl::Status CheckServable(const KeyPair& pair);

struct Tokens {
  std::vector<std::string> lines;
  bool ends_with_newline = false;  // If not, the last one may have been cut short.
};

// Returns the tokens of a file that has one on each line, and at least one.
absl::StatusOr<Tokens> ReadTokens(const std::string& path);

}  // namespace quantd
