#include "checkpoint/module_patterns.h"

#include <re2/filtered_re2.h>
#include <re2/re2.h>
#include <re2/set.h>

#include <algorithm>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/strip.h"
#include "base/errors.h"
#include "base/math.h"
#include "base/status_macros.h"
#include "base/text.h"
#include "checkpoint/names.h"

namespace quantd {
namespace {

constexpr absl::string_view kRegexPrefix = "re:";

// Keeps the time for a module from growing with the number of patterns. Parts of names are looked
// up, and an expression is tried only if the module's name has the literal text that it needs.
class Matcher {
 public:
  explicit Matcher(absl::string_view flag) : flag_(flag) {}

  absl::Status Add(const std::string& pattern, size_t index) {
    if (!absl::StartsWith(pattern, kRegexPrefix)) {
      by_parts_[absl::StripSuffix(pattern, ".weight")].push_back(index);
      return absl::OkStatus();
    }
    const std::string regex = pattern.substr(kRegexPrefix.size());
    if (int ignored = 0; regexes_.Add(regex, RE2::Quiet, &ignored) != RE2::NoError) {
      return Invalid("%s %s is no regular expression (%s); write it in RE2's syntax", flag_,
                     Quote(pattern), Printable(RE2(regex, RE2::Quiet).error()));
    }
    regex_indices_.push_back(index);
    return absl::OkStatus();
  }

  absl::Status Compile() {
    if (regex_indices_.empty()) return absl::OkStatus();
    std::vector<std::string> literals;
    regexes_.Compile(&literals);
    for (const std::string& literal : literals) literals_.Add(literal, nullptr);
    return literals_.Compile() ? absl::OkStatus() : TooComplex();
  }

  // Returns the indices of the patterns that match.
  absl::StatusOr<std::vector<size_t>> Match(const std::string& module) const {
    std::vector<size_t> indices;
    for (const absl::string_view run : RunsOf(module)) {
      if (const auto found = by_parts_.find(run); found != by_parts_.end())
        indices.insert(indices.end(), found->second.begin(), found->second.end());
    }
    if (regex_indices_.empty()) return indices;
    std::vector<int> literals;
    RE2::Set::ErrorInfo error = {};
    literals_.Match(module, &literals, &error);
    if (error.kind != RE2::Set::kNoError) return TooComplex();
    std::vector<int> candidates;
    regexes_.AllPotentials(literals, &candidates);
    for (const int i : candidates) {
      if (regexes_.GetRE2(i).Match(module, 0, module.size(), RE2::ANCHOR_START, nullptr, 0))
        indices.push_back(regex_indices_[i]);
    }
    return indices;
  }

 private:
  static RE2::Options LiteralOptions() {
    RE2::Options options(RE2::Quiet);
    options.set_literal(true);
    options.set_case_sensitive(false);  // FilteredRE2 gives them in lower case.
    options.set_max_mem(128 * kMiB);
    return options;
  }

  absl::Status TooComplex() const {
    return Invalid("the expressions of %s are too complex together; use fewer or simpler ones",
                   flag_);
  }

  absl::string_view flag_;
  absl::flat_hash_map<absl::string_view, std::vector<size_t>> by_parts_;
  re2::FilteredRE2 regexes_;
  RE2::Set literals_{LiteralOptions(), RE2::UNANCHORED};
  std::vector<size_t> regex_indices_;
};

}  // namespace

absl::StatusOr<absl::flat_hash_map<std::string, size_t>> MatchModules(
    absl::string_view flag, absl::Span<const std::string> patterns, const ModuleSet& modules) {
  absl::flat_hash_map<std::string, size_t> matched;
  if (patterns.empty()) return matched;
  Matcher matcher(flag);
  for (size_t i = 0; i < patterns.size(); ++i) QUANTD_RETURN_IF_ERROR(matcher.Add(patterns[i], i));
  QUANTD_RETURN_IF_ERROR(matcher.Compile());

  std::vector<bool> is_used(patterns.size());
  for (const std::string& module : modules) {
    QUANTD_ASSIGN_OR_RETURN(const std::vector<size_t> indices, matcher.Match(module));
    if (!indices.empty()) matched[module] = std::ranges::max(indices);
    for (const size_t index : indices) is_used[index] = true;
  }
  for (size_t i = 0; i < patterns.size(); ++i) {
    if (is_used[i]) continue;
    return Invalid(
        "%s %s matches no module; give whole parts of a name, as in down_proj or layers.0, "
        "or re:REGEX to match from its start (--dry-run lists the names)",
        flag, Quote(patterns[i]));
  }
  return matched;
}

}  // namespace quantd
