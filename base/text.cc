#include "base/text.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"

namespace quantd {
namespace {

constexpr size_t kLongestQuote = 200;
constexpr size_t kLongestListedChoices = 24;

// The length of the printable UTF-8 character that starts `text`, or 0 if there is none.
size_t PrintableLength(absl::string_view text) {
  const auto lead = static_cast<uint8_t>(text[0]);
  if (lead < 0x80) return absl::ascii_isprint(lead) ? 1 : 0;
  const size_t length = lead >= 0xF0 ? 4 : lead >= 0xE0 ? 3 : 2;
  if (lead < 0xC2 || lead > 0xF4 || text.size() < length) return 0;
  uint32_t point = lead & (0x7FU >> length);
  for (const char c : text.substr(1, length - 1)) {
    if ((c & 0xC0) != 0x80) return 0;
    point = point << 6 | (c & 0x3F);
  }
  // Two-byte characters start after the C1 controls.
  constexpr std::array<uint32_t, 3> kLowestPoint = {0xA0, 0x800, 0x10000};
  const bool is_surrogate = point >= 0xD800 && point <= 0xDFFF;
  const bool breaks_or_reverses_line =
      (point >= 0x2028 && point <= 0x202E) || (point >= 0x2066 && point <= 0x2069);
  const bool valid = point >= kLowestPoint[length - 2] && point <= 0x10FFFF && !is_surrogate;
  return valid && !breaks_or_reverses_line ? length : 0;
}

size_t EditDistance(absl::string_view a, absl::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char c : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 0; j < b.size(); ++j) {
      const size_t replace =
          diagonal + (absl::ascii_tolower(c) == absl::ascii_tolower(b[j]) ? 0 : 1);
      diagonal = std::exchange(row[j + 1], std::min({replace, row[j] + 1, row[j + 1] + 1}));
    }
  }
  return row.back();
}

}  // namespace

std::string Printable(absl::string_view text) {
  const auto is_plain = [](char c) { return c >= ' ' && c <= '~'; };
  std::string result(text.begin(), std::find_if_not(text.begin(), text.end(), is_plain));
  text.remove_prefix(result.size());
  while (!text.empty()) {
    const size_t length = PrintableLength(text);
    if (length == 0) absl::StrAppendFormat(&result, "\\x%02x", static_cast<uint8_t>(text[0]));
    result.append(text.data(), length);
    text.remove_prefix(std::max<size_t>(length, 1));
  }
  return result;
}

std::string Quote(absl::string_view text) {
  return absl::StrCat("'", Printable(text.substr(0, kLongestQuote)),
                      text.size() > kLongestQuote ? "...'" : "'");
}

std::string SuggestName(absl::string_view name, absl::Span<const absl::string_view> known) {
  if (known.empty()) return "there are none";
  name = name.substr(0, kLongestQuote);
  absl::string_view nearest;
  size_t least = SIZE_MAX;
  for (const absl::string_view candidate : known) {
    const size_t distance = EditDistance(name, candidate.substr(0, kLongestQuote));
    if (distance < least) std::tie(nearest, least) = std::pair(candidate, distance);
  }
  const bool is_close = least <= std::max<size_t>(2, name.size() / 3) && least < name.size();
  if (is_close || known.size() > kLongestListedChoices) {
    return absl::StrCat("did you mean ", Quote(nearest), "?");
  }
  return absl::StrCat("use one of ", Printable(absl::StrJoin(known, ", ")));
}

std::string FormatBytes(int64_t bytes) {
  if (bytes < 1024) return absl::StrCat(bytes, " B");
  auto size = static_cast<double>(bytes) / 1024;
  const char* prefix = "KMGTPE";
  for (; size >= 1024; size /= 1024) ++prefix;
  return absl::StrFormat("%.1f %ciB", size, *prefix);
}

}  // namespace quantd
