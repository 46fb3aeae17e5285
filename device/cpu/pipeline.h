#pragma once

#include <cstdint>

#include "absl/container/inlined_vector.h"
#include "device/cpu/tile.h"
#include "tensor/dtype.h"

namespace quantd::cpu {

// Scales as a tensor lays them out: element i uses entry (i / run) % size.
struct ScaleRuns {
  Operands entries;
  int64_t size = 1;
  int64_t run = 1;
};

// Maps any number of elements from x's dtype to y's, through loops that hand each other tiles of
// float32. The first loop gets the operands.
class Pipeline {
 public:
  using Stages = absl::InlinedVector<TileFn, 3>;

  // dtype_cast's rule, from any decodable dtype.
  static Pipeline Casting(DType x, DType y, bool saturate = false);
  static Pipeline Quantizing(DType x, DType y, Scaling scaling,
                             Rounding rounding = Rounding::kNearest);
  static Pipeline Dequantizing(DType x, DType y);

  Pipeline(DType x, DType y, Stages stages);

  void Run(const void* x, int64_t count, void* y, Operands operands = {}) const;

  // As Run, for the `count` elements that `scales` numbers from `first`.
  void RunScaled(const void* x, int64_t count, void* y, const ScaleRuns& scales,
                 int64_t first = 0) const;

 private:
  void RunWhole(const uint8_t* x, int64_t count, uint8_t* y, Operands operands) const;
  void RunPadded(const uint8_t* x, int64_t count, uint8_t* y, Operands operands) const;

  DType x_;
  DType y_;
  Stages stages_;
  FillFn fill_ = FillRuns();
};

}  // namespace quantd::cpu
