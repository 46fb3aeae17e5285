// Logging through spdlog, to standard error. Each message is one printable line, whatever text went
// into it.
#pragma once

#include <cstdint>
#include <string>
#include <variant>

#include "absl/strings/str_format.h"
#include "absl/strings/string_view.h"
#include "absl/time/time.h"
#include "absl/types/span.h"

namespace quantd {

enum class LogLevel : uint8_t { kDebug, kInfo, kWarning, kError };
enum class LogFormat : uint8_t { kText, kJson };

struct LogField {
  absl::string_view name;
  std::variant<absl::string_view, int64_t, absl::Duration> value;  // Empty text is left out.
};

// Drops messages below `least`. At the start that is kWarning, which suits a library.
void SetLogLevel(LogLevel least);
// Call it before other threads log.
void SetLogFormat(LogFormat format);
// From now on a thread of the log's own does the writing, so that nothing waits for the log's
// reader. While that is far behind, lines are dropped and counted. Call it before other threads
// log.
void LogInBackground();
// Waits until the lines so far are written, but no longer than `timeout`.
void FlushLog(absl::Duration timeout);
bool IsLogged(LogLevel level);
void LogLine(LogLevel level, absl::string_view line);
// Logs what happened at `time`, with fields for programs to read.
void LogEvent(LogLevel level, absl::Time time, absl::string_view message,
              absl::Span<const LogField> fields);

template <typename... Args>
void Log(LogLevel level, const absl::FormatSpec<Args...>& format, const Args&... args) {
  if (IsLogged(level)) LogLine(level, absl::StrFormat(format, args...));
}

}  // namespace quantd
