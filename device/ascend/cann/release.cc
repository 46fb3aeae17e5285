#include "device/ascend/cann/release.h"

#include <array>
#include <iterator>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"

namespace quantd::ascend {
namespace {

constexpr const char* kNames[] = {"8.5", "9.0", "9.1", "9.2"};
static_assert(std::size(kNames) == static_cast<size_t>(Release::kNever));

// Major, minor, patch, and -1 if anything else follows. They order as the versions do.
std::array<int, 4> NumbersOf(absl::string_view version) {
  const std::vector<absl::string_view> parts = absl::StrSplit(version, absl::ByAnyChar(".-"));
  std::array<int, 4> numbers = {};
  for (size_t i = 0; i < parts.size() && i < numbers.size(); ++i) {
    if (!absl::SimpleAtoi(parts[i], &numbers[i])) numbers[i] = -1;
  }
  return numbers;
}

}  // namespace

const char* VersionOf(Release release) { return kNames[static_cast<size_t>(release)]; }

Release ReleaseOf(absl::string_view version) {
  size_t newest = std::size(kNames) - 1;
  while (newest > 0 && NumbersOf(version) < NumbersOf(kNames[newest])) --newest;
  return static_cast<Release>(newest);
}

}  // namespace quantd::ascend
