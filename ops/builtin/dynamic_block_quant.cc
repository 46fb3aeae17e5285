#include "base/status_macros.h"
#include "ops/blocks.h"

namespace quantd {
namespace {

absl::StatusOr<Plan> PlanDynamicBlockQuant(const Arguments& arguments) {
  QUANTD_ASSIGN_OR_RETURN(const Blocks<BlockGrid> blocks,
                          TileBlocks(arguments.Input("x").shape, arguments));
  return PlanDynamic(arguments, blocks);
}

Op DynamicBlockQuantOp() {
  OpSchema schema = {
      .name = "dynamic_block_quant",
      .summary = "Quantizes each block of the last two dimensions by its own largest magnitude",
      .attributes = {{"row_block_size", "the rows in a block", AttributeType::kInt,
                      kDefaultBlockRows},
                     {"col_block_size", "the columns in a block", AttributeType::kInt,
                      kDefaultBlockColumns}},
      .outputs = {{"y", "the codes, in x's shape"}, {"scale", "one for each block"}},
      .not_offered = {{"round_mode", "values are rounded to nearest"}},
  };
  return {WithDynamicArguments(std::move(schema)), PlanDynamicBlockQuant};
}

}  // namespace

namespace builtin {
std::vector<Op> dynamic_block_quant() { return {DynamicBlockQuantOp()}; }
}  // namespace builtin

}  // namespace quantd
