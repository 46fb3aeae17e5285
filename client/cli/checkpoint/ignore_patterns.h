#pragma once

#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"

namespace re2 {
class RE2;
}

namespace quantd::cli {

// The values of --ignore. Each is some whole parts of a module's name, such as "down_proj" or
// "layers.0", or "re:" and a regular expression that is anchored at the start.
class IgnorePatterns {
 public:
  static absl::StatusOr<IgnorePatterns> Parse(absl::Span<const std::string> texts);

  bool Matches(absl::string_view module) const;

  // Fails for a pattern that matches none of `modules`, which is likely a slip.
  absl::Status CheckEachMatches(absl::Span<const absl::string_view> modules) const;

 private:
  struct Pattern {
    bool Matches(absl::string_view module) const;

    std::string text;
    std::shared_ptr<const re2::RE2> regex;
  };

  std::vector<Pattern> patterns_;
};

}  // namespace quantd::cli
