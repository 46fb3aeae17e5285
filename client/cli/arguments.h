#pragma once

#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "tensor/attribute.h"

namespace quantd::cli {

struct Flag {
  absl::string_view name;   // Such as "--output".
  absl::string_view value;  // What the help calls its value. Empty if it takes none.
  absl::string_view help;
  absl::string_view short_name;
  bool repeats = false;
};

// The flags given on a command line, by their long names.
class FlagValues {
 public:
  // Moves `flags` and their values out of `words`, wherever they stand before a "--".
  absl::Status Take(absl::Span<const Flag> flags, std::vector<std::string>& words);

  bool Has(const Flag& flag) const { return !All(flag).empty(); }
  // Empty if the flag was not given.
  std::string Get(const Flag& flag) const { return Has(flag) ? All(flag).back() : ""; }
  absl::Span<const std::string> All(const Flag& flag) const;

 private:
  std::map<absl::string_view, std::vector<std::string>> values_;
};

// The words that are left once the declared flags are taken.
struct FreeWords {
  std::vector<std::string> operands;
  // From --some-name VALUE or --some_name=VALUE. Values stay text, for the server to parse.
  Attributes attributes;
};

// Without `takes_attributes` any flag is an error, which suggests the nearest of `known`.
absl::StatusOr<FreeWords> ParseFreeWords(absl::Span<const std::string> words, bool takes_attributes,
                                         absl::Span<const Flag> known);

}  // namespace quantd::cli
