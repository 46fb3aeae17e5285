#pragma once

#include <string>
#include <vector>

#include "client/cli/console.h"

namespace quantd::cli {

inline constexpr int kExitDone = 0;
inline constexpr int kExitFailed = 1;
inline constexpr int kExitBadRequest = 2;

// Runs a command line, given without the program's name, and returns the exit status.
int RunQuantctl(std::vector<std::string> words, const Console& console);

}  // namespace quantd::cli
