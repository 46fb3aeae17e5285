#include "base/log.h"

#include <memory>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/time/clock.h"
#include "base/text.h"
#include "spdlog/logger.h"
#include "spdlog/sinks/stdout_color_sinks.h"

namespace quantd {
namespace {

constexpr size_t kUsualLineBytes = 320;
constexpr const char* kTextPattern = "%Y-%m-%dT%H:%M:%S.%e%z %^%l%$ %v";

spdlog::level::level_enum SpdlogLevel(LogLevel level) {
  constexpr spdlog::level::level_enum kLevels[] = {spdlog::level::debug, spdlog::level::info,
                                                   spdlog::level::warn, spdlog::level::err};
  return kLevels[static_cast<int>(level)];
}

spdlog::logger& Logger() {
  // Never destroyed, since other threads may log while the process exits.
  static spdlog::logger* const logger = [] {
    auto* created =
        new spdlog::logger("quantd", std::make_shared<spdlog::sinks::stderr_color_sink_mt>());
    created->set_pattern(kTextPattern);
    created->set_level(spdlog::level::warn);
    return created;
  }();
  return *logger;
}

LogFormat log_format = LogFormat::kText;

// Once text is printable, JSON has only these two characters to escape.
std::string InQuotes(absl::string_view text) {
  return absl::StrCat("\"", absl::StrReplaceAll(Printable(text), {{"\\", "\\\\"}, {"\"", "\\\""}}),
                      "\"");
}

bool IsOneWord(absl::string_view text) {
  return absl::c_all_of(
      text, [](char c) { return absl::ascii_isgraph(c) && c != '"' && c != '\\' && c != '='; });
}

void AppendField(std::string& line, const LogField& field) {
  const auto* text = std::get_if<absl::string_view>(&field.value);
  if (text != nullptr && text->empty()) return;
  const bool is_json = log_format == LogFormat::kJson;
  line.append(is_json ? ",\"" : " ").append(field.name.data(), field.name.size());
  line.append(is_json ? "\":" : "=");
  if (const auto* number = std::get_if<int64_t>(&field.value)) {
    absl::StrAppend(&line, *number);
  } else if (const auto* time = std::get_if<absl::Duration>(&field.value)) {
    const int64_t micros = absl::ToInt64Microseconds(*time);
    absl::StrAppend(&line, micros / 1'000'000, ".", absl::Dec(micros % 1'000'000, absl::kZeroPad6));
  } else if (!is_json && IsOneWord(*text)) {
    line.append(text->data(), text->size());
  } else {
    line.append(InQuotes(*text));
  }
}

}  // namespace

void SetLogLevel(LogLevel least) { Logger().set_level(SpdlogLevel(least)); }

void SetLogFormat(LogFormat format) {
  log_format = format;
  Logger().set_pattern(format == LogFormat::kJson
                           ? R"({"time":"%Y-%m-%dT%H:%M:%S.%e%z","level":"%l",%v})"
                           : kTextPattern);
}

bool IsLogged(LogLevel level) { return Logger().should_log(SpdlogLevel(level)); }

void LogLine(LogLevel level, absl::string_view line) { LogEvent(level, absl::Now(), line, {}); }

void LogEvent(LogLevel level, absl::Time time, absl::string_view message,
              absl::Span<const LogField> fields) {
  const bool is_json = log_format == LogFormat::kJson;
  std::string line = is_json ? "\"message\":" + InQuotes(message) : Printable(message);
  line.reserve(kUsualLineBytes);
  for (const LogField& field : fields) AppendField(line, field);
  Logger().log(absl::ToChronoTime(time), {}, SpdlogLevel(level), spdlog::string_view_t(line));
}

}  // namespace quantd
