#include "base/log.h"

#include <memory>

#include "base/text.h"
#include "spdlog/logger.h"
#include "spdlog/sinks/stdout_color_sinks.h"

namespace quantd {
namespace {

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
    created->set_pattern("%Y-%m-%dT%H:%M:%S.%e%z %^%l%$ %v");
    created->set_level(spdlog::level::warn);
    return created;
  }();
  return *logger;
}

}  // namespace

void SetLogLevel(LogLevel least) { Logger().set_level(SpdlogLevel(least)); }

bool IsLogged(LogLevel level) { return Logger().should_log(SpdlogLevel(level)); }

void LogLine(LogLevel level, absl::string_view line) {
  Logger().log(SpdlogLevel(level), spdlog::string_view_t(Printable(line)));
}

}  // namespace quantd
