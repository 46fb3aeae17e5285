// Tensors are named MODULE.LEAF, and a module's name has parts between dots.
#pragma once

#include <vector>

#include "absl/strings/string_view.h"

namespace quantd {

// "a.b.c" has the parent "a.b" and the leaf "c". Without a dot, the parent is empty.
inline absl::string_view ParentOf(absl::string_view name) {
  const size_t dot = name.rfind('.');
  return name.substr(0, dot == absl::string_view::npos ? 0 : dot);
}

inline absl::string_view LeafOf(absl::string_view name) { return name.substr(name.rfind('.') + 1); }

// Every run of whole parts: shorter runs first, and then from the left.
std::vector<absl::string_view> RunsOf(absl::string_view name);

}  // namespace quantd
