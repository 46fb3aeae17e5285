#pragma once

#include <cstdint>
#include <string>

#include "absl/container/inlined_vector.h"
#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "tensor/dtype.h"

namespace quantd {

inline constexpr int kMaxRank = 8;
// Leaves room to count any tensor's bytes, in any dtype, in an int64_t.
inline constexpr int64_t kMaxElements = int64_t{1} << 56;

using Shape = absl::InlinedVector<int64_t, 4>;

int64_t NumElements(absl::Span<const int64_t> shape);

// Returns a shape such as "[2, 3]".
std::string ToString(absl::Span<const int64_t> shape);

// A logical dtype and shape. The bytes are row-major and little-endian, and a 4-bit dtype puts the
// even element in the low nibble. The sizes are meaningful only for a spec that passes CheckSpec.
struct TensorSpec {
  DType dtype = DType::kFloat32;
  Shape shape;

  int rank() const { return static_cast<int>(shape.size()); }
  int64_t num_elements() const { return NumElements(shape); }
  int64_t num_bytes() const { return BytesOf(dtype, num_elements()); }

  friend bool operator==(const TensorSpec&, const TensorSpec&) = default;
};

// Returns a spec such as "bfloat16[2, 3]".
std::string ToString(const TensorSpec& spec);

struct NamedSpec {
  std::string name;
  TensorSpec spec;

  friend bool operator==(const NamedSpec&, const NamedSpec&) = default;
};

// Checks the rank, the dimensions, their product and the packing of 4-bit rows. `name` is what the
// message calls the tensor.
absl::Status CheckSpec(absl::string_view name, const TensorSpec& spec);

}  // namespace quantd
