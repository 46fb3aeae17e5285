#include "checkpoint/names.h"

#include "absl/strings/str_split.h"

namespace quantd {

std::vector<absl::string_view> RunsOf(absl::string_view name) {
  const std::vector<absl::string_view> parts = absl::StrSplit(name, '.');
  std::vector<absl::string_view> runs;
  for (size_t length = 1; length <= parts.size(); ++length) {
    for (size_t first = 0; first + length <= parts.size(); ++first) {
      const absl::string_view last = parts[first + length - 1];
      runs.emplace_back(parts[first].data(), last.data() + last.size() - parts[first].data());
    }
  }
  return runs;
}

}  // namespace quantd
