// Turns the NAME=FILE[:TENSOR] and NAME=LITERAL words of a command line into an operator's inputs.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "client/cli/console.h"
#include "io/file.h"
#include "io/fortran_order.h"
#include "quantd/v1/quantd.pb.h"
#include "runtime/executor.h"

namespace quantd::cli {

struct InputWords {
  absl::Span<const std::string> inputs;
  absl::Span<const std::string> dtypes;  // From --as.
  absl::Span<const std::string> shapes;  // From --shape.
};

struct OpenInputs {
  std::vector<Input> inputs;
  std::vector<std::shared_ptr<const File>> files;  // Those that the inputs read.
};

// Reads only the files' headers. NumPy's default types become ones that `op` takes: float64 is
// rounded to float32, with a notice, and integers change width if no value changes.
absl::StatusOr<OpenInputs> OpenAllInputs(const v1::OpSchema& op, const InputWords& words,
                                         const ReorderOptions& reorder, const Console& console);

}  // namespace quantd::cli
