// Logging through spdlog, to standard error. Each message is one printable line, whatever text went
// into it.
#pragma once

#include "absl/strings/str_format.h"
#include "absl/strings/string_view.h"

namespace quantd {

enum class LogLevel : uint8_t { kDebug, kInfo, kWarning, kError };

// Drops messages below `least`. At the start that is kWarning, which suits a library.
void SetLogLevel(LogLevel least);
bool IsLogged(LogLevel level);
void LogLine(LogLevel level, absl::string_view line);

template <typename... Args>
void Log(LogLevel level, const absl::FormatSpec<Args...>& format, const Args&... args) {
  if (IsLogged(level)) LogLine(level, absl::StrFormat(format, args...));
}

}  // namespace quantd
