// The recipe of each computation, and what they build their calls with.
#pragma once

#include <cstdint>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/strings/str_format.h"
#include "absl/types/span.h"
#include "device/ascend/recipes/recipe.h"

namespace quantd::ascend {

using Computations = ComputationTable<Quantize, Convert, PackScales, FlatQuant, BlockQuantize,
                                      BlockDequantize, ChannelDequantize>;

absl::StatusOr<Recipe> MakeRecipe(const Quantize& c, Target target);
absl::StatusOr<Recipe> MakeRecipe(const ChannelDequantize& c, Target target);
absl::StatusOr<Recipe> MakeRecipe(const BlockDequantize& c, Target target);
absl::StatusOr<Recipe> MakeRecipe(const Convert& c, Target target);
absl::StatusOr<Recipe> MakeRecipe(const PackScales& c, Target target);
absl::StatusOr<Recipe> MakeRecipe(const FlatQuant& c, Target target);
absl::StatusOr<Recipe> MakeRecipe(const BlockQuantize& c, Target target);

// For blocks other than MX's, with the kernel that also takes channel scales.
absl::StatusOr<Recipe> DequantizeRuns(const BlockDequantize& c, Target target);

template <typename... Args>
absl::Status Decline(const absl::FormatSpec<Args...>& format, const Args&... args) {
  return absl::UnimplementedError(absl::StrFormat(format, args...));
}

// Declines work that is not in the chip's table.
absl::Status Require(const Chip& chip, Work work, DType from, DType to);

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
  std::array<int64_t, 2> written_ = {};
};

// The number of elements in a slab of spans, in a tensor of `elements`.
int64_t ElementsIn(const Slab& slab, int64_t elements);

}  // namespace quantd::ascend
