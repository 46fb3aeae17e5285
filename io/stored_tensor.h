// What a tensor file's header says, whatever its format.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tensor/spec.h"

namespace quantd {

struct StoredTensor {
  std::string name;  // Empty in a .npy file.
  // As the file spells it, such as "BF16" or "<f4".
  std::string stored_dtype;
  // The logical dtype. Unset if Quantd lacks it, or if the file does not say.
  std::optional<DType> dtype;
  // The width of an element, or 0 if even that is unknown.
  int bits = 0;
  // Counts logical elements. It need not pass CheckSpec, but its product cannot overflow.
  Shape shape;

  // Where its bytes lie in the file.
  int64_t offset = 0;
  int64_t size = 0;

  // These three occur only in .npy files.
  bool untyped = false;  // NumPy's void type, which is how ml_dtypes arrays are saved.
  bool big_endian = false;
  bool fortran_order = false;
};

using Metadata = std::map<std::string, std::string>;

struct FileHeader {
  std::vector<StoredTensor> tensors;  // Ordered by name.
  Metadata metadata;
};

// Returns the number of bytes that `shape` fills. Fails if it overflows or ends within a byte.
absl::StatusOr<int64_t> StoredSize(const Shape& shape, int bits);

// The error for a file of `actual` bytes whose header calls for `expected`.
absl::Status WrongFileSize(int64_t actual, int64_t expected);

}  // namespace quantd
