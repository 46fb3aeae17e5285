// How the operators with block scales cut x, and the shape that those scales have.
#pragma once

#include "absl/status/statusor.h"
#include "device/computation.h"
#include "ops/op.h"

namespace quantd {

inline constexpr int64_t kDefaultBlockRows = 1;
inline constexpr int64_t kDefaultBlockColumns = 128;

template <class Grid>
struct Blocks {
  Grid grid;
  Shape scale_shape;
};

// One block for each row.
absl::StatusOr<Blocks<BlockGrid>> RowBlocks(const Shape& x);
// Blocks of row_block_size by col_block_size.
absl::StatusOr<Blocks<BlockGrid>> TileBlocks(const Shape& x, const Arguments& arguments);
absl::StatusOr<Blocks<MxGrid>> MxBlocks(const Shape& x);

// Completes a schema with what dynamic_quant and dynamic_block_quant share.
OpSchema WithDynamicArguments(OpSchema schema);
absl::StatusOr<Plan> PlanDynamic(const Arguments& arguments, const Blocks<BlockGrid>& blocks);

}  // namespace quantd
