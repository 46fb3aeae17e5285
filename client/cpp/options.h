#pragma once

#include <functional>
#include <string>

#include "absl/time/time.h"

namespace quantd {

// A call is repeated if the server is busy, stopping or out of reach, and if its connection breaks.
struct RetryOptions {
  // Each is a further round of all the addresses in the list.
  int max_retries = 8;
  // The wait doubles from one to the other, and a random part of up to half is left out.
  absl::Duration first_backoff = absl::Milliseconds(50);
  absl::Duration longest_backoff = absl::Seconds(2);
  // Does the waiting, if it is set.
  std::function<void(absl::Duration)> sleep;
};

// The strings that name files are read once, on connecting.
struct ClientOptions {
  // Any of the three files below also turns TLS on.
  bool tls = false;
  // The authorities to trust, as PEM. Empty trusts the system's.
  std::string tls_ca;
  // A client certificate and its key, as PEM.
  std::string tls_cert;
  std::string tls_key;
  // The name that the server's certificate must have, if that is not the address's host.
  std::string tls_server_name;
  // Its first line is sent as a bearer token.
  std::string token_file;
  // Allows the token to leave this machine without TLS.
  bool insecure = false;
  RetryOptions retry;
};

}  // namespace quantd
