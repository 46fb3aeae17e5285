#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "device/computation.h"
#include "device/cpu/pipeline.h"

namespace quantd::cpu {

// A matrix of codes, which may have a scale for each block.
struct CodeMatrix {
  const uint8_t* At(int64_t row, int64_t column) const {
    return codes + BytesOf(dtype, row * columns + column);
  }

  DType dtype = DType::kInt8;
  const uint8_t* codes = nullptr;
  int64_t rows = 0;
  int64_t columns = 0;

  // These cover a whole tensor, in whose rows this matrix starts at `first_row`.
  std::optional<BlockScales> blocks;
  const uint8_t* scales = nullptr;
  int64_t first_row = 0;
};

// Gives the float32 values of parts of its rows. For one thread.
class RowDecoder {
 public:
  explicit RowDecoder(const CodeMatrix& matrix);

  void Decode(int64_t row, int64_t first, int64_t count, float* values);

  // The scales of some blocks of a row. They last until the next call.
  const float* ScalesOf(int64_t row, int64_t first_block, int64_t blocks);

 private:
  const CodeMatrix& matrix_;
  Pipeline decode_;
  Pipeline decode_scales_;
  std::vector<float> scales_;
  int64_t first_scale_ = -1;
};

}  // namespace quantd::cpu
