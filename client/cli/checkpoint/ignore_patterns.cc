#include "client/cli/checkpoint/ignore_patterns.h"

#include <re2/re2.h>

#include <algorithm>

#include "absl/strings/strip.h"
#include "base/errors.h"
#include "base/text.h"

namespace quantd::cli {

absl::StatusOr<IgnorePatterns> IgnorePatterns::Parse(absl::Span<const std::string> texts) {
  IgnorePatterns result;
  for (const std::string& text : texts) {
    const std::string parts(absl::StripSuffix(text, ".weight"));
    const std::string source = text.starts_with("re:")
                                   ? text.substr(3)
                                   : absl::StrCat(R"((.*\.)?)", RE2::QuoteMeta(parts), R"((\.|$))");
    const auto regex = std::make_shared<const RE2>(source, RE2::Quiet);
    if (!regex->ok()) {
      return Invalid("--ignore %s is no regular expression (%s); write it in RE2's syntax",
                     Quote(text), Printable(regex->error()));
    }
    result.patterns_.push_back({text, regex});
  }
  return result;
}

bool IgnorePatterns::Pattern::Matches(absl::string_view module) const {
  return regex->Match({module.data(), module.size()}, 0, module.size(), RE2::ANCHOR_START, nullptr,
                      0);
}

bool IgnorePatterns::Matches(absl::string_view module) const {
  return std::ranges::any_of(patterns_, [&](const Pattern& p) { return p.Matches(module); });
}

absl::Status IgnorePatterns::CheckEachMatches(absl::Span<const absl::string_view> modules) const {
  for (const Pattern& pattern : patterns_) {
    if (std::ranges::any_of(modules, [&](auto module) { return pattern.Matches(module); }))
      continue;
    return Invalid(
        "--ignore %s matches no module; give whole parts of a name, as in down_proj or layers.0, "
        "or re:REGEX to match from its start (--dry-run lists the names)",
        Quote(pattern.text));
  }
  return absl::OkStatus();
}

}  // namespace quantd::cli
