#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "checkpoint/compare/comparand.h"
#include "checkpoint/compare/difference.h"
#include "checkpoint/operators.h"
#include "checkpoint/tasks.h"

namespace quantd {

struct Comparison {
  struct Row {
    std::string name;
    Shape shape;
    // A dtype, or a scheme.
    std::string a;
    std::string b;
    Difference difference;
  };

  struct Unmatched {
    std::string name;
    std::string why;
  };

  std::vector<Row> rows;  // Worst first.
  std::vector<Unmatched> unmatched;
};

// Pairs tensors by name, or the only one of each side whatever its name. `a` is the signal.
//
// Codes are compared where both sides have the same kind. A float weight is given the codes that
// the other side's scheme would give it.
absl::StatusOr<Comparison> Compare(const Side& a, const Side& b, const Operators& operators,
                                   const Progress& progress);

}  // namespace quantd
