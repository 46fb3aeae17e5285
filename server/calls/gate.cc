#include "server/calls/gate.h"

#include <algorithm>
#include <random>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "base/status_macros.h"
#include "grpcpp/server_context.h"

namespace quantd {
namespace {

constexpr std::chrono::milliseconds kTickInterval(100);
constexpr size_t kLongestTrace = 128;
// A client that watches health has one such stream for each connection.
constexpr int kMostWatchers = 4096;

absl::Duration SteadyTime() {
  return absl::FromChrono(std::chrono::steady_clock::now().time_since_epoch());
}

// So that replicas' ids differ.
uint64_t RandomId() {
  std::random_device random;
  return std::uniform_int_distribution<uint64_t>()(random);
}

std::string TraceOf(const grpc::ServerContextBase& context) {
  const auto header = context.client_metadata().find("x-request-id");
  if (header == context.client_metadata().end()) return "";
  return {header->second.data(), std::min(header->second.size(), kLongestTrace)};
}

}  // namespace

Gate::Gate(const ServerOptions& options, const Security& security, Metrics* metrics)
    : limits_(options.limits),
      clock_(options.clock ? options.clock : SteadyTime),
      security_(security),
      metrics_(metrics),
      next_id_(RandomId()),
      ticker_(kTickInterval, [this] { TickAll(); }) {}

absl::StatusOr<Gate::Place> Gate::Enter(const grpc::ServerContextBase& context, Access access,
                                        std::weak_ptr<Watched> call, CallRecord& record) {
  record.id = absl::StrCat(absl::Hex(next_id_++, absl::kZeroPad16));
  if (access == Access::kCallers) {
    if (metrics_ != nullptr) metrics_->CallBegan();
    QUANTD_ASSIGN_OR_RETURN(record.caller, security_.Authenticate(context));
  }
  const std::lock_guard lock(mutex_);
  if (access == Access::kCallers && draining_) return Stopping();
  const int limit = access == Access::kCallers ? limits_.max_calls : kMostWatchers;
  if (access != Access::kAnyone && counts_[access] == limit) {
    return absl::UnavailableError(
        absl::StrFormat("the server is at its limit of %d open calls; try again shortly", limit));
  }
  ++counts_[access];
  return calls_.insert(calls_.end(), std::move(call));
}

void Gate::Leave(const grpc::ServerContextBase& context, Access access, std::optional<Place> place,
                 CallRecord record) {
  if (place) {
    const std::lock_guard lock(mutex_);
    calls_.erase(*place);
    if (--counts_[access] == 0 && draining_) emptied_.notify_all();
  }
  if (access != Access::kCallers) {
    // Hanging up is how a watcher of health ends its call.
    if (record.status.ok() || absl::IsCancelled(record.status)) return;
    if (metrics_ != nullptr) metrics_->CallBegan();
  }
  if (metrics_ != nullptr) metrics_->CallEnded(record);
  if (!RequestLog::Wants(record.status)) return;
  record.peer = context.peer();
  record.trace = TraceOf(context);
  log_.Add(std::move(record));
}

void Gate::Drain(std::chrono::system_clock::time_point deadline) {
  std::unique_lock lock(mutex_);
  draining_ = true;
  emptied_.wait_until(lock, deadline, [this] { return counts_[Access::kCallers] == 0; });
  drained_ = true;
}

absl::Status Gate::Stopping() {
  return absl::UnavailableError("the server is stopping; call another replica");
}

void Gate::TickAll() {
  std::unique_lock lock(mutex_);
  const std::vector<std::weak_ptr<Watched>> calls(calls_.begin(), calls_.end());
  lock.unlock();
  for (const std::weak_ptr<Watched>& weak : calls) {
    if (const std::shared_ptr<Watched> call = weak.lock()) call->Tick();
  }
}

}  // namespace quantd
