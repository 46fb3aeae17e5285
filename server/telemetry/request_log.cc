#include "server/telemetry/request_log.h"

#include "absl/strings/str_join.h"
#include "absl/time/clock.h"
#include "base/log.h"

namespace quantd {
namespace {

constexpr std::chrono::milliseconds kFlushInterval(100);

LogLevel LevelOf(const absl::Status& status) {
  const bool needs_an_operator =
      absl::IsUnavailable(status) || absl::IsInternal(status) || absl::IsUnauthenticated(status);
  return needs_an_operator ? LogLevel::kWarning : LogLevel::kInfo;
}

void Write(absl::Time ended, const CallRecord& record) {
  LogEvent(LevelOf(record.status), ended, "request",
           {{"id", record.id},
            {"trace", record.trace},
            {"peer", record.peer},
            {"caller", record.caller},
            {"method", record.method},
            {"op", record.op},
            {"devices", absl::StrJoin(record.devices, ",")},
            {"code", absl::StatusCodeToString(record.status.code())},
            {"bytes_in", record.bytes_in},
            {"bytes_out", record.bytes_out},
            {"seconds", record.time},
            {"queue_seconds", record.queue_time},
            {"error", record.status.message()}});
}

}  // namespace

RequestLog::RequestLog() {
  writer_.emplace(kFlushInterval, [this] { Flush(); });
}

RequestLog::~RequestLog() {
  writer_.reset();
  Flush();
}

bool RequestLog::Wants(const absl::Status& status) { return IsLogged(LevelOf(status)); }

void RequestLog::Add(CallRecord record) {
  const absl::Time now = absl::Now();
  const std::lock_guard lock(mutex_);
  unwritten_.emplace_back(now, std::move(record));
}

void RequestLog::Flush() {
  std::unique_lock lock(mutex_);
  const auto batch = std::exchange(unwritten_, {});
  lock.unlock();
  for (const auto& [ended, record] : batch) Write(ended, record);
}

}  // namespace quantd
