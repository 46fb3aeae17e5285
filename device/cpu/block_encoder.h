#pragma once

#include <cstdint>

#include "device/cpu/pipeline.h"
#include "device/cpu/tile.h"
#include "tensor/dtype.h"

namespace quantd::cpu {

// Quantizes blocks by their own values, a few at a time, so that each is still in cache when it is
// read for the second time.
class BlockEncoder {
 public:
  // Of the grid, only the width of a block matters.
  explicit BlockEncoder(const BlockQuantize& c);

  struct Outputs {
    uint8_t* y = nullptr;
    uint8_t* scales = nullptr;
    uint8_t* zero_points = nullptr;
  };

  // Encodes a band of `rows` x `columns`, whose blocks span all its rows.
  void Encode(const uint8_t* x, int64_t rows, int64_t columns, Outputs outputs,
              Access access = {}) const;

  // Encodes a row that is one block, after multiplying it by `factors`.
  void EncodeProducts(const uint8_t* x, const float* factors, Outputs outputs, Access access) const;

  // The outputs from the given element and block on.
  Outputs Skip(Outputs outputs, int64_t elements, int64_t blocks) const;

 private:
  void EncodeAtOnce(const Matrix& x, Outputs outputs, Access access) const;

  // Returns each block's scale and zero point in the place of its `low` and `high`.
  void ChooseByRange(int64_t blocks, float* low, float* high, uint8_t* codes,
                     uint8_t* zero_points) const;

  DType x_;
  DType y_;
  DType scale_;
  DType zero_point_;
  int64_t block_;
  bool has_even_blocks_;
  ScaleRule rule_;
  AmaxFn amax_;
  RangeFn range_;
  ProductAmaxFn product_amax_;
  ScaleFn choose_;
  Pipeline pipeline_;
};

}  // namespace quantd::cpu
