#include "tensor/spec.h"

#include <algorithm>
#include <functional>
#include <numeric>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/errors.h"
#include "base/math.h"

namespace quantd {

int64_t NumElements(absl::Span<const int64_t> shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies<>());
}

std::string ToString(absl::Span<const int64_t> shape) {
  return absl::StrCat("[", absl::StrJoin(shape, ", "), "]");
}

std::string ToString(const TensorSpec& spec) { return NameOf(spec.dtype) + ToString(spec.shape); }

absl::Status CheckSpec(absl::string_view name, const TensorSpec& spec) {
  if (spec.shape.size() > kMaxRank) {
    return Invalid("%s has rank %d, but the limit is %d; merge some dimensions", name,
                   spec.shape.size(), kMaxRank);
  }
  // Zeros are skipped, so that the product of any few dimensions is safe too.
  int64_t room = kMaxElements;
  for (const int64_t extent : spec.shape) {
    if (extent < 0) {
      return Invalid("%s.shape is %s, but a dimension cannot be negative; give each size in full",
                     name, ToString(spec.shape));
    }
    room /= std::max<int64_t>(extent, 1);
  }
  if (room == 0) {
    return Invalid(
        "%s.shape is %s, whose size overflows the limit of 2^56 elements; check the shape", name,
        ToString(spec.shape));
  }
  const int packing = InfoOf(spec.dtype).packing;
  if (packing > 1 && (spec.shape.empty() || spec.shape.back() % packing != 0)) {
    return Invalid(
        "%s.shape is %s, but %s packs its last dimension in groups of %d; pad that dimension to %d",
        name, ToString(spec.shape), NameOf(spec.dtype), packing,
        RoundUp(spec.shape.empty() ? 1 : spec.shape.back(), packing));
  }
  return absl::OkStatus();
}

}  // namespace quantd
