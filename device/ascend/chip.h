// What each family of chips computes as the operators define it, and from which release of CANN
// on. That is less than CANN accepts.
#pragma once

#include <cstdint>
#include <initializer_list>

#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "device/ascend/cann/release.h"
#include "tensor/dtype.h"
#include "tensor/formats.h"

namespace quantd::ascend {

class DTypeSet {
 public:
  constexpr DTypeSet(std::initializer_list<DType> dtypes) {
    for (const DType dtype : dtypes) bits_ |= BitOf(dtype);
  }

  constexpr bool Has(DType dtype) const { return (bits_ & BitOf(dtype)) != 0; }
  constexpr DTypeSet operator+(DTypeSet other) const {
    other.bits_ |= bits_;
    return other;
  }

 private:
  static constexpr uint32_t BitOf(DType dtype) {
    return uint32_t{1} << static_cast<int>(FormatDType(dtype));
  }

  uint32_t bits_ = 0;
};

// The kinds of work that CANN has an operator for.
enum class Work : uint8_t {
  kDivide,
  kMultiply,
  kQuantizeNz,
  kDequantize,
  kCast,
  kPackScales,
  kFlatQuant,
  kQuantizeRows,
  kQuantizeColumns,
  kQuantizeRanges,  // Rows, and any columns, with float zero points.
  kQuantizeBlocks,
  kQuantizeMx,
  kDequantizeMx,
  // Matrix products, by their scales. They are from x1's dtype.
  kMatmulUnscaled,
  kMatmulPacked,
  kMatmulByToken,
  kMatmulBlocks,
  kMatmulMx,
};

// The work is done from any of some dtypes to any of some others.
struct Ability {
  Work work;
  DTypeSet from;
  DTypeSet to;
  Release since = Release::k8_5;
};

struct BlockSize {
  int64_t size;
  Release since = Release::k8_5;
};

struct Chip {
  // The first release in which it does this.
  Release Since(Work work, DType from, DType to) const;

  const char* family = nullptr;
  absl::Span<const Ability> abilities;

  // Overflow gives infinity and NaN stays NaN. Otherwise floats saturate.
  bool has_infinity = false;
  bool float_zero_points = false;
  // Multiplying without an axis argument, which CANN releases before aclnnAscendQuantV3 need.
  bool multiplies_without_axis = false;
  // Scales may run along another axis than the last. In divide mode they always may.
  Release multiplies_any_axis = Release::kNever;
  Release dequantizes_any_axis = Release::kNever;
  // A chip that does not smooth ignores the smoothing scales.
  bool smooths_rows = false;
  int64_t row_multiple = 1;
  // The sizes that a block may have, rising.
  absl::Span<const BlockSize> block_rows;
  absl::Span<const BlockSize> block_columns;
  // One call quantizes the blocks of several matrices.
  Release batches_blocks = Release::k8_5;
  // Before this, a block's scale leaves out any infinity or NaN, and so does not show it.
  Release block_scales_show_nan = Release::k8_5;
  // Of either factor of a matrix product, as it is stored.
  int64_t longest_matmul_row = INT64_MAX;
};

// Takes a name such as "Ascend910B3". Null for a chip that has none of the operators.
const Chip* FindChip(absl::string_view soc_name);

}  // namespace quantd::ascend
