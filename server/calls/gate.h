#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <optional>

#include "absl/status/statusor.h"
#include "base/ticker.h"
#include "server/options.h"
#include "server/security/security.h"
#include "server/telemetry/call_record.h"
#include "server/telemetry/metrics.h"
#include "server/telemetry/request_log.h"

namespace quantd {

enum class Access : uint8_t {
  kCallers,
  // For probes and the schema. Such a call needs no credentials, is let in even when the server is
  // full or stopping, and is logged and counted only if it fails.
  kAnyone,
  // The same for a stream that stays open, of which there may be only so many.
  kWatchers,
};

// What every call passes through, whatever its protocol: authentication, the limit on calls, the
// passing of time, the log and the metrics. Thread-safe, and must outlive its calls.
class Gate {
 public:
  // An open call. One timer serves them all, so that a short call pays for none.
  class Watched {
   public:
    virtual ~Watched() = default;
    // Called about ten times a second.
    virtual void Tick() = 0;
  };
  using Place = std::list<std::weak_ptr<Watched>>::iterator;

  // `metrics` may be null.
  Gate(const ServerOptions& options, const Security& security, Metrics* metrics);

  const Limits& limits() const { return limits_; }
  absl::Duration Now() const { return clock_(); }

  // Gives `record` its id and its caller, and lets the call in or says why not.
  absl::StatusOr<Place> Enter(const grpc::ServerContextBase& context, Access access,
                              std::weak_ptr<Watched> call, CallRecord& record);
  // Follows every Enter, also one that gave no place.
  void Leave(const grpc::ServerContextBase& context, Access access, std::optional<Place> place,
             CallRecord record);

  // Refuses new calls from now on, and waits until the open ones have left or `deadline` has come.
  void Drain(std::chrono::system_clock::time_point deadline);
  // Once Drain has returned, the calls that are open to anyone must end too.
  bool drained() const { return drained_; }
  static absl::Status Stopping();

 private:
  void TickAll();

  const Limits limits_;
  const Clock clock_;
  const Security& security_;
  Metrics* const metrics_;
  RequestLog log_;
  std::atomic<uint64_t> next_id_;
  std::mutex mutex_;
  std::condition_variable emptied_;
  bool draining_ = false;
  std::atomic<bool> drained_ = false;
  std::list<std::weak_ptr<Watched>> calls_;
  std::map<Access, int> counts_;  // Of those calls.
  Ticker ticker_;
};

}  // namespace quantd
