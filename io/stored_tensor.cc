#include "io/stored_tensor.h"

#include <algorithm>

#include "base/errors.h"
#include "base/text.h"

namespace quantd {

absl::StatusOr<int64_t> StoredSize(const Shape& shape, int bits) {
  int64_t room = kMaxElements;
  for (const int64_t extent : shape) room /= std::max<int64_t>(extent, 1);
  int64_t total_bits = 0;
  if (room == 0 || __builtin_mul_overflow(NumElements(shape), bits, &total_bits)) {
    return Invalid("the size of shape %s overflows; the file is damaged", Quote(ToString(shape)));
  }
  if (total_bits % 8 != 0) {
    return Invalid("shape %s of %d-bit elements ends within a byte; the file is damaged",
                   Quote(ToString(shape)), bits);
  }
  return total_bits / 8;
}

absl::Status WrongFileSize(int64_t actual, int64_t expected) {
  if (actual < expected) {
    return Invalid(
        "the file is cut short: it has %d bytes, but needs %d; copy or download it again", actual,
        expected);
  }
  return Invalid(
      "the file has %d bytes, but its header accounts for only %d; save it again, with nothing "
      "appended",
      actual, expected);
}

}  // namespace quantd
