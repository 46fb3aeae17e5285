// How the operators with block scales cut x, and the shape that those scales have.
#pragma once

#include "absl/status/statusor.h"
#include "device/computation.h"
#include "ops/op.h"

namespace quantd {

inline constexpr int64_t kDefaultBlockRows = 1;
inline constexpr int64_t kDefaultBlockColumns = 128;

struct Blocks {
  BlockGrid grid;
  Shape scale_shape;
};

// One block for each row.
absl::StatusOr<Blocks> RowBlocks(const Shape& x);
// Blocks of row_block_size by col_block_size.
absl::StatusOr<Blocks> TileBlocks(const Shape& x, const Arguments& arguments);

// MX blocks of `size` elements along `axis`. Along the last, they may span several `rows`.
struct MxLayout {
  int64_t axis = -1;
  int64_t size = kMxBlock;
  int64_t rows = 1;
};
// The messages call the size `size_name`.
absl::StatusOr<Blocks> MxBlocks(const Shape& x, const MxLayout& layout = {},
                                absl::string_view size_name = "block_size");

// The attributes that TileBlocks reads.
std::vector<AttributeSchema> BlockSizeAttributes();

// Completes a schema with x, the given dtypes for y and for its scales, and scale_floor.
OpSchema WithDynamicArguments(OpSchema schema, std::vector<DType> codes, std::vector<DType> scales);
// The computation for those arguments. Its dst_type_max is left to the caller.
absl::StatusOr<BlockQuantize> DynamicOf(const Arguments& arguments, const Blocks& blocks);

// For blocks that are scaled by their largest magnitudes: one more attribute, and DynamicOf with
// it.
AttributeSchema DstTypeMaxAttribute();
absl::StatusOr<BlockQuantize> SymmetricOf(const Arguments& arguments, const Blocks& blocks);

// The same blocks, each scaled by its range and with a zero point.
BlockQuantize WithZeroPoints(BlockQuantize quantize, DType dtype = DType::kInt8);

// With the shapes of x and of its scales.
Plan PlanOf(const BlockQuantize& quantize, const Shape& x, const Shape& scales);

AttributeSchema GlobalScaleAttribute();
absl::StatusOr<float> GlobalScale(const Arguments& arguments);

}  // namespace quantd
