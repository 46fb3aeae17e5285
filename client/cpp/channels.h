#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cpp/options.h"
#include "client/cpp/region_pool.h"

namespace grpc {
class Channel;
class ClientContext;
class Status;
}  // namespace grpc

namespace quantd {

// How one try at a call ended.
struct Attempt {
  absl::Status status;
  // Whether another try is both safe and of use.
  bool may_retry = false;
};

// The ways to a service's replicas, and the rules for trying a call on them. Thread-safe.
class Channels {
 public:
  using Try = std::function<Attempt(const std::shared_ptr<grpc::Channel>&, grpc::ClientContext&)>;

  static absl::StatusOr<std::shared_ptr<const Channels>> Open(const std::string& addresses,
                                                              const ClientOptions& options);
  Channels(std::vector<std::shared_ptr<grpc::Channel>> channels, RetryOptions retry);
  ~Channels();

  // Tries until an attempt is final, or the retries or `timeout` have run out. Moving on to another
  // address of the list is no retry: that is a further round of them all, after a wait.
  absl::Status Call(absl::Duration timeout, const Try& attempt) const;

  // Null unless the one address is a Unix socket.
  RegionPool* regions() const { return regions_.get(); }

 private:
  // Advances `turn` to a channel that is not down, if there is one.
  const std::shared_ptr<grpc::Channel>& Pick(size_t& turn) const;
  void Wait(absl::Duration time) const;
  absl::Status Explained(const absl::Status& status, const grpc::ClientContext& context) const;

  std::vector<std::shared_ptr<grpc::Channel>> channels_;
  size_t addresses_ = 1;
  const RetryOptions retry_;
  std::unique_ptr<RegionPool> regions_;
  std::string authorization_;
  std::string unreachable_;  // What to say then. Empty if the caller made the channel.
  mutable std::atomic<size_t> next_;
};

// The status of a finished call. It is kUnavailable whenever the call could go better another time,
// whatever code gRPC gave it.
absl::Status OutcomeOf(const grpc::Status& outcome, const grpc::ClientContext& context);

}  // namespace quantd
