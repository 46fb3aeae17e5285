#pragma once

#include <variant>

#include "absl/time/time.h"
#include "base/log.h"
#include "server/options.h"

namespace quantd {

inline constexpr int kExitFailure = 1;
inline constexpr int kExitWrongUsage = 2;

struct Settings {
  ServerOptions server;
  // How long new calls are still taken after readiness has dropped.
  absl::Duration drain_delay;
  LogLevel log_level = LogLevel::kInfo;
  LogFormat log_format = LogFormat::kText;
};

// Reads quantd's flags, and QUANTD_<NAME> from the environment for each that is not given. After
// printing help or an error, it returns the exit status instead.
std::variant<Settings, int> ParseFlags(int argc, const char* const* argv);

}  // namespace quantd
