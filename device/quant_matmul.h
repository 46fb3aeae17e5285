#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "device/computation.h"
#include "tensor/tensor.h"

namespace quantd {

// y = (x1 @ x2 + early bias) * scale * pertoken_scale + late bias + offset, from codes. Slices x1,
// which is [batches, rows, depth]; writes y, [batches, rows, columns]. The unit is a band of rows.
struct QuantMatmul {
  // Each band reads all of x2, so it is long enough to repay that.
  static constexpr int64_t kBandRows = 512;
  // So many products of two int8 values always have their sum in an int32.
  static constexpr int64_t kLongestIntegerDepth = (1 << 17) - 1;

  DType x1 = DType::kInt8;
  DType y = DType::kInt8;
  int64_t batches = 1;
  int64_t rows = 0;
  int64_t depth = 0;
  int64_t columns = 0;
  bool transpose_x2 = false;  // Its matrices are then [columns, depth].

  // Where these are set, that side's scales are laid out so, over its matrices as they are stored,
  // and apply to its codes before the product.
  std::optional<BlockScales> x1_blocks;
  std::optional<BlockScales> x2_blocks;

  // The resident inputs, in the schema's order. Their specs are known before they are bound, and
  // their bytes are shared with the caller's, since a weight is too large to copy.
  Tensor x2;  // One matrix, or one for each batch.
  // Without blocks: one, or one for each column. An int64 is a word of trans_quant_param.
  std::optional<Tensor> scale;
  std::optional<Tensor> offset;  // One, or one for each column.
  // Without blocks, the rows of all batches take these in turn, going round.
  std::optional<Tensor> pertoken_scale;
  std::optional<Tensor> bias;  // One for each column, or for each column of each batch.

  // Whether the sums are exact, in int32. Otherwise they are float32.
  bool has_integer_sums() const {
    return IsInteger(x1) && IsInteger(x2.spec.dtype) && !x1_blocks && !x2_blocks;
  }
  bool has_packed_scale() const { return scale && scale->spec.dtype == DType::kInt64; }
  bool has_early_bias() const {
    return bias && (bias->spec.dtype == DType::kInt32 || has_packed_scale());
  }
  bool has_x2_for_each_batch() const { return x2.spec.rank() > 2; }
  int64_t bands_per_batch() const { return CeilDiv(rows, kBandRows); }
};

Partition PartitionOf(const QuantMatmul& c);
std::string KindOf(const QuantMatmul& c);

}  // namespace quantd
