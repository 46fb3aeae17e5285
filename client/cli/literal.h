// Small tensors written on the command line, such as 0.02 or 4,4.
#pragma once

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "io/tensor_source.h"
#include "tensor/dtype.h"

namespace quantd::cli {

// Whether `text` is numbers between commas.
bool IsLiteral(absl::string_view text);

// Returns a 1-D tensor. A number outside the dtype's range is an error.
absl::StatusOr<TensorSource> ParseLiteral(absl::string_view text, DType dtype);

}  // namespace quantd::cli
