#include "device/cpu/code_matrix.h"

namespace quantd::cpu {

RowDecoder::RowDecoder(const CodeMatrix& matrix)
    : matrix_(matrix),
      decode_(Pipeline::Dequantizing(matrix.dtype, DType::kFloat32)),
      decode_scales_(Pipeline::Casting(matrix.blocks ? matrix.blocks->dtype : DType::kFloat32,
                                       DType::kFloat32)) {}

void RowDecoder::Decode(int64_t row, int64_t first, int64_t count, float* values) {
  if (count == 0) return;
  // The caller knows better what it reads next.
  constexpr Access kNoPrefetch = {.prefetch_bytes = 0};
  const uint8_t* codes = matrix_.At(row, first);
  if (!matrix_.blocks) return decode_.Run(codes, count, values, {}, kNoPrefetch);
  const int64_t width = matrix_.blocks->grid.block_columns;
  const int64_t blocks = CeilDiv(first % width + count, width);
  const float* scales = ScalesOf(row, first / width, blocks);
  decode_.RunScaled(codes, count, values, {{scales}, blocks, width}, first % width, kNoPrefetch);
}

const float* RowDecoder::ScalesOf(int64_t row, int64_t first_block, int64_t blocks) {
  row += matrix_.first_row;
  const BlockGrid& grid = matrix_.blocks->grid;
  const int64_t step = grid.bands_per_unit();
  const int64_t band = row % grid.rows / grid.block_rows;
  const int64_t group = row / grid.rows * CeilDiv(grid.bands_per_batch(), step) + band / step;
  const int64_t first = (group * grid.blocks_per_band + first_block) * step + band % step;
  if (first == first_scale_ && std::ssize(scales_) == blocks) return scales_.data();
  first_scale_ = first;
  scales_.resize((blocks - 1) * step + 1);
  decode_scales_.Run(matrix_.scales + BytesOf(matrix_.blocks->dtype, first), std::ssize(scales_),
                     scales_.data());
  for (int64_t i = 0; step > 1 && i < blocks; ++i) scales_[i] = scales_[i * step];
  scales_.resize(blocks);
  return scales_.data();
}

}  // namespace quantd::cpu
