#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <list>
#include <memory>
#include <mutex>
#include <optional>

#include "absl/status/statusor.h"
#include "server/rpc/call_record.h"
#include "server/rpc/metrics.h"
#include "server/rpc/options.h"
#include "server/rpc/request_log.h"
#include "server/rpc/security.h"
#include "server/rpc/ticker.h"

namespace quantd {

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
  absl::StatusOr<Place> Enter(const grpc::ServerContextBase& context, std::weak_ptr<Watched> call,
                              CallRecord& record);
  // Follows every Enter, also one that gave no place.
  void Leave(const grpc::ServerContextBase& context, std::optional<Place> place, CallRecord record);

  // Refuses new calls from now on, and waits until the open ones have left or `deadline` has come.
  void Drain(std::chrono::system_clock::time_point deadline);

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
  std::list<std::weak_ptr<Watched>> calls_;
  Ticker ticker_;
};

}  // namespace quantd
