#pragma once

#include <sstream>
#include <string>

#include "absl/strings/str_split.h"
#include "client/cli/quantctl.h"

namespace quantd::cli {

struct Outcome {
  int status;
  std::string out;
  std::string err;
};

// Runs a command line, whose words are between spaces, in this process.
inline Outcome RunLine(const std::string& line) {
  std::ostringstream out;
  std::ostringstream err;
  const int status = RunQuantctl(absl::StrSplit(line, ' ', absl::SkipEmpty()), {out, err});
  return {status, out.str(), err.str()};
}

}  // namespace quantd::cli
