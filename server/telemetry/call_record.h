#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "absl/time/time.h"

namespace quantd {

// What became of one call of any protocol, for the log and the metrics.
struct CallRecord {
  // These become metrics' labels, so they are the server's own names and never a caller's text.
  absl::string_view method;
  absl::string_view op;
  std::vector<std::string> devices;

  std::string id;
  std::string trace;  // The caller's x-request-id.
  std::string peer;
  std::string caller;
  absl::Status status;
  int64_t bytes_in = 0;
  int64_t bytes_out = 0;
  absl::Duration time;
  absl::Duration queue_time;  // The part of that spent waiting for memory.
};

}  // namespace quantd
