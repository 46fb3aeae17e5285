#include "client/cli/operands.h"

#include <set>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "base/errors.h"
#include "base/text.h"

namespace quantd::cli {

absl::StatusOr<std::vector<Assignment>> ParseAssignments(absl::Span<const std::string> words,
                                                         absl::string_view example) {
  std::vector<Assignment> assignments;
  std::set<std::string> names;
  for (const std::string& word : words) {
    const size_t equals = word.find('=');
    if (equals == 0 || equals == std::string::npos) {
      return Invalid("%s does not say which input it is for; write it as in %s", Quote(word),
                     example);
    }
    assignments.push_back({word.substr(0, equals), word.substr(equals + 1)});
    if (!names.insert(assignments.back().name).second) {
      return Invalid("%s is given twice; give it once", Quote(assignments.back().name));
    }
  }
  return assignments;
}

absl::StatusOr<Shape> ParseShape(absl::string_view text) {
  Shape shape;
  if (text.empty()) return shape;
  for (const absl::string_view extent : absl::StrSplit(text, 'x')) {
    if (!absl::SimpleAtoi(extent, &shape.emplace_back()) || shape.back() < 0) {
      return Invalid("%s is not a shape; write every size in full, as in 768x48x64", Quote(text));
    }
  }
  return shape;
}

}  // namespace quantd::cli
