// The kernels on either side of quant_matmul's product, as functions that enqueue them. Their
// inputs need no alignment beyond their elements'.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

#include "device/cuda/indexing.h"
#include "device/cuda/kernels.h"

namespace quantd::cuda {

// A matrix of codes, as `lines` runs along the product's depth.
struct Factor {
  Array codes;
  uint32_t lines = 0;
  uint32_t depth = 0;
  bool depth_is_last = true;  // Otherwise it is stored as [depth, lines].

  // Any scales of blocks. They cover a whole tensor, in whose rows this starts at `first_row`.
  Array scales;
  BlockMap blocks;
  ScaleOrder order;
  uint32_t first_row = 0;
};

// Writes its values to `to` as [lines, depth], in int8, bfloat16 or float32, padded with zeros.
// `depth` is whole chunks.
cudaError_t DecodeFactor(const Factor& factor, Array to, uint32_t lines, uint32_t depth,
                         cudaStream_t stream);

// Entry (first + i) % count is for row or column i. An absent array has none.
struct Entries {
  Array array;
  Divisor count{1};
  uint32_t first = 0;
};

// The steps of QuantMatmul that follow the product, for some rows of one batch.
struct Finishing {
  Array sums;  // int32 or float32.
  uint32_t stride = 0;
  Array y;
  uint32_t rows = 0;
  uint32_t columns = 0;
  Entries scales;  // An int64 is a word of trans_quant_param.
  Entries token_scales;
  Entries biases;
  Entries offsets;
  bool has_early_bias = false;
};

cudaError_t FinishSums(const Finishing& finishing, cudaStream_t stream);

}  // namespace quantd::cuda
