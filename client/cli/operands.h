// The small syntaxes within a word of the command line.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "tensor/spec.h"

namespace quantd::cli {

struct Assignment {
  std::string name;
  std::string value;
};

// Splits each NAME=VALUE, and refuses a name given twice. `example` is shown for a malformed one.
absl::StatusOr<std::vector<Assignment>> ParseAssignments(absl::Span<const std::string> words,
                                                         absl::string_view example);

// Parses D0xD1x...; an empty text is a scalar's shape.
absl::StatusOr<Shape> ParseShape(absl::string_view text);

}  // namespace quantd::cli
