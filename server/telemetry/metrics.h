#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "server/telemetry/call_record.h"

namespace quantd {

class Engine;
class Security;

// Serves /metrics to Prometheus. Thread-safe.
class Metrics {
 public:
  // `address` is HOST:PORT, and the other arguments outlive the result.
  static absl::StatusOr<std::unique_ptr<Metrics>> Serve(const std::string& address, Engine& engine,
                                                        const Security& security);

  virtual ~Metrics() = default;

  virtual int port() const = 0;
  virtual void CallBegan() = 0;
  virtual void CallEnded(const CallRecord& record) = 0;
};

}  // namespace quantd
