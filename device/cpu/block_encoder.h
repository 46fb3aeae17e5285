#pragma once

#include <cstdint>

#include "device/cpu/pipeline.h"
#include "device/cpu/tile.h"
#include "tensor/dtype.h"

namespace quantd::cpu {

// Quantizes blocks by their own largest magnitudes, a few at a time, so that each is still in cache
// when it is read for the second time.
class BlockEncoder {
 public:
  // The rule of dynamic_quant and dynamic_block_quant.
  static BlockEncoder Dynamic(const BlockQuantize& quantize);
  // The rule of dynamic_mx_quant.
  static BlockEncoder Mx(DType x, DType y, float dst_type_max);

  // Encodes a band of `rows` x `columns`, whose blocks span all its rows.
  void Encode(const uint8_t* x, int64_t rows, int64_t columns, uint8_t* y, uint8_t* scales,
              Access access = {}) const;

  // Encodes a row that is one block, after multiplying it by `factors`.
  void EncodeProducts(const uint8_t* x, const float* factors, uint8_t* y, uint8_t* scale,
                      Access access) const;

  // Encodes a row, or its start, into MX pairs: a spare scale code is 0.
  void EncodePairs(const uint8_t* x, int64_t count, uint8_t* y, uint8_t* scales,
                   Access access = {}) const;

 private:
  BlockEncoder(DType x, DType y, DType scale, int64_t block, float limit, float floor);

  void EncodeAtOnce(const Matrix& x, uint8_t* y, uint8_t* scales, Access access) const;

  DType x_;
  DType y_;
  DType scale_;
  int64_t block_;
  float limit_;
  float floor_;
  AmaxFn amax_;
  ProductAmaxFn product_amax_;
  ScaleFn choose_;
  Pipeline pipeline_;
};

}  // namespace quantd::cpu
