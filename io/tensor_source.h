#pragma once

#include <optional>

#include "absl/status/statusor.h"
#include "io/byte_source.h"
#include "io/fortran_order.h"
#include "io/tensor_file.h"
#include "tensor/spec.h"

namespace quantd {

// A tensor in Quantd's layout: row-major, little-endian and packed.
struct TensorSource {
  // It need not pass CheckSpec, since the caller may yet reshape it.
  TensorSpec spec;
  // Thread-safe, unless the tensor is stored in Fortran order.
  ByteSource read;
};

// Prepares to read `tensor` from `file`, and reads nothing yet. `as` names the dtype of its bytes.
// That of an untyped array must have the array's element size (one byte for a 4-bit dtype); for any
// other tensor, the last dimension grows or shrinks to fit.
absl::StatusOr<TensorSource> OpenTensor(const TensorFile& file, const StoredTensor& tensor,
                                        std::optional<DType> as = std::nullopt,
                                        const ReorderOptions& reorder = {});

}  // namespace quantd
