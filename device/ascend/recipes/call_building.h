// The recipe of each computation, and what they build their calls with.
#pragma once

#include <cstdint>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/strings/str_format.h"
#include "absl/types/span.h"
#include "device/ascend/recipes/recipe.h"
#include "device/quant_matmul.h"

namespace quantd::ascend {

using Computations = ComputationTable<Quantize, Convert, PackScales, FlatQuant, BlockQuantize,
                                      BlockDequantize, ChannelDequantize, QuantMatmul>;

absl::StatusOr<Recipe> MakeRecipe(const Quantize& c, Target target);
absl::StatusOr<Recipe> MakeRecipe(const ChannelDequantize& c, Target target);
absl::StatusOr<Recipe> MakeRecipe(const BlockDequantize& c, Target target);
absl::StatusOr<Recipe> MakeRecipe(const Convert& c, Target target);
absl::StatusOr<Recipe> MakeRecipe(const PackScales& c, Target target);
absl::StatusOr<Recipe> MakeRecipe(const FlatQuant& c, Target target);
absl::StatusOr<Recipe> MakeRecipe(const BlockQuantize& c, Target target);
absl::StatusOr<Recipe> MakeRecipe(const QuantMatmul& c, Target target);

absl::StatusOr<Recipe> QuantizeMx(const BlockQuantize& c, Target target);
absl::StatusOr<Recipe> DequantizeMx(const BlockDequantize& c, Target target);

template <typename... Args>
absl::Status Decline(const absl::FormatSpec<Args...>& format, const Args&... args) {
  return absl::UnimplementedError(absl::StrFormat(format, args...));
}

// Declines work that is not in the chip's table for this release.
absl::Status Require(Target target, Work work, DType from, DType to);

// Declines unless this release is `since` or later. `ability` follows "a kernel that".
absl::Status Require(Target target, Release since, absl::string_view ability);

// No document says what the kernels make of a scale or an offset that is not finite.
absl::Status RequireFinite(const char* name, absl::Span<const float> values);

// Declines if this CANN lacks the operator.
template <class... Parameters>
absl::Status Require(const Operator<Parameters...>& op) {
  return op ? absl::OkStatus() : Decline("this CANN has no %s", op.name());
}

// Values that a launch holds, in the dtype that an operator wants them in. Each slab takes along
// those that it needs, so a kernel owns nothing on the device.
class Resident {
 public:
  // `dtype` is a float input or int32. Declines if it cannot hold every value. `name` is for
  // the message.
  static absl::StatusOr<Resident> Of(const char* name, absl::Span<const float> values, DType dtype);

  // Adds the values from index `first` on as the call's next input, unless there are none at all.
  void AddTo(Call& call, const Shape& shape, int64_t first = 0) const;

 private:
  Resident(DType dtype, absl::Cord bytes) : dtype_(dtype), bytes_(std::move(bytes)) {}

  DType dtype_;
  absl::Cord bytes_;
};

// Hands out a slab's tensors from front to back.
class SlabCursor {
 public:
  explicit SlabCursor(const Slab& slab) : slab_(slab) {}

  // The next elements of an input, or of an output.
  Call::Operand<absl::Cord> Read(size_t input, TensorSpec spec);
  Call::Operand<Buffer> Write(size_t output, TensorSpec spec);

  // Fills the rest of every output with zero bytes.
  void WriteZeros();

 private:
  const Slab& slab_;
  std::array<int64_t, 3> read_ = {};
  std::array<int64_t, 3> written_ = {};
};

// The number of elements in a slab of spans, in a tensor of `elements`.
int64_t ElementsIn(const Slab& slab, int64_t elements);

}  // namespace quantd::ascend
