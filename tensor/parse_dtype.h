#pragma once

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "tensor/dtype.h"
#include "tensor/spec.h"

namespace quantd {

// Takes a dtype's name or another common spelling of it, in any letter case, with or without a
// "torch." or "torch_npu." prefix. The error for an unknown name suggests the nearest.
absl::StatusOr<DType> ParseDType(absl::string_view name);

// An input as a caller spells it.
absl::StatusOr<NamedSpec> ParseSpec(const std::string& name, absl::string_view dtype,
                                    absl::Span<const int64_t> shape);

}  // namespace quantd
