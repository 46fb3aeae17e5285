#include "base/table.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "base/text.h"

namespace quantd {
namespace {

constexpr size_t kGap = 2;
// A longer cell pushes its own row aside, instead of widening every row.
constexpr size_t kWidestColumn = 100;

size_t CountCharacters(absl::string_view utf8) {
  return std::ranges::count_if(utf8, [](char c) { return (c & 0xC0) != 0x80; });
}

// Breaks `text`, which starts at column `start`, between words.
std::string Wrap(absl::string_view text, size_t start, size_t line_width) {
  std::string result;
  size_t column = start;
  for (const absl::string_view word : absl::StrSplit(text, ' ')) {
    if (column > start && column + word.size() > line_width) {
      result.back() = '\n';
      result.append(start, ' ');
      column = start;
    }
    absl::StrAppend(&result, word, " ");
    column += word.size() + 1;
  }
  return result;
}

}  // namespace

void Table::Add(std::initializer_list<absl::string_view> cells) {
  std::vector<std::string>& row = rows_.emplace_back();
  for (const absl::string_view cell : cells) row.push_back(Printable(cell));
}

std::string Table::Render(size_t indent, size_t line_width) const {
  std::vector<size_t> widths;
  for (const std::vector<std::string>& row : rows_) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t i = 0; i < row.size(); ++i) {
      widths[i] = std::clamp(CountCharacters(row[i]), widths[i], kWidestColumn);
    }
  }
  std::string text;
  for (const std::vector<std::string>& row : rows_) {
    std::string line(indent, ' ');
    for (size_t i = 0; i + 1 < row.size(); ++i) {
      line += row[i];
      line.append(widths[i] - std::min(widths[i], CountCharacters(row[i])) + kGap, ' ');
    }
    line += Wrap(row.back(), CountCharacters(line), line_width);
    absl::StrAppend(&text, absl::StripTrailingAsciiWhitespace(line), "\n");
  }
  return text;
}

}  // namespace quantd
