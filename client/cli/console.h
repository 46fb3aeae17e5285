#pragma once

#include <ostream>

#include "absl/strings/string_view.h"
#include "base/text.h"

namespace quantd::cli {

struct Console {
  std::ostream& out;  // Results.
  std::ostream& err;  // Messages and progress.
  // The width of the terminal that `err` goes to, or 0 if it goes elsewhere.
  int terminal_columns = 0;

  void Say(absl::string_view message) const { err << "quantctl: " << Printable(message) << '\n'; }
};

}  // namespace quantd::cli
