#pragma once

#include <initializer_list>
#include <string>
#include <vector>

#include "absl/strings/string_view.h"

namespace quantd {

// Text in aligned columns. Cells are made printable, so they may hold anyone's text.
class Table {
 public:
  void Add(std::initializer_list<absl::string_view> cells);

  // One line for each row.
  std::string ToString() const { return Render(0, std::string::npos); }
  // Indented, with the last column wrapped.
  std::string ToHelp() const { return Render(2, 100); }

 private:
  std::string Render(size_t indent, size_t line_width) const;

  std::vector<std::vector<std::string>> rows_;
};

}  // namespace quantd
