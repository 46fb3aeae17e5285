#pragma once

#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "absl/time/time.h"
#include "base/ticker.h"
#include "server/telemetry/call_record.h"

namespace quantd {

// Logs a line for each call. A thread of its own formats them in batches, which spares the calls
// that time. Thread-safe.
class RequestLog {
 public:
  RequestLog();
  ~RequestLog();

  static bool Wants(const absl::Status& status);
  void Add(CallRecord record);

 private:
  void Flush();

  std::mutex mutex_;
  std::vector<std::pair<absl::Time, CallRecord>> unwritten_;
  std::optional<Ticker> writer_;
};

}  // namespace quantd
