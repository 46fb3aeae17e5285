#pragma once

#include <cstdint>

#include "device/cpu/tile.h"
#include "tensor/dtype.h"

namespace quantd::cpu {

// Scales as a tensor lays them out: element i uses entry (i / run) % size.
struct ScaleRuns {
  Operands entries;
  int64_t size = 1;
  int64_t run = 1;
  const float* factors = nullptr;  // As in a Tile.
};

// Maps any number of elements from x's dtype to y's: through one loop, or through two that meet in
// the L1 cache. x and y do not overlap.
class Pipeline {
 public:
  // dtype_cast's rule, from any decodable dtype, or for a pair that CastTile has.
  static Pipeline Casting(DType x, DType y, bool saturate = false);
  // From float32 to the nearest value of `dtype`, as a float32.
  static Pipeline RoundingTo(DType dtype);
  static Pipeline Quantizing(DType x, DType y, Scaling scaling,
                             Rounding rounding = Rounding::kNearest);
  static Pipeline Dequantizing(DType x, DType y);

  Pipeline(DType x, DType y, TileFn first, TileFn second = nullptr)
      : x_(x), y_(y), first_(first), second_(second) {}

  // Any operands have an entry for each element.
  void Run(const void* x, int64_t count, void* y, Operands operands = {}, Access access = {}) const;

  // As Run, for the `count` elements that `scales` numbers from `first`.
  void RunScaled(const void* x, int64_t count, void* y, const ScaleRuns& scales, int64_t first = 0,
                 Access access = {}) const;

 private:
  Tile TileOf(const void* x, int64_t count, void* y, Access access) const;
  Tile PartOf(Tile tile, int64_t begin, int64_t count) const;
  void RunTile(const Tile& tile) const;
  void RunWhole(Tile tile) const;
  void RunTwoLoops(const Tile& tile) const;
  void RunPadded(Tile tile) const;
  void RunFilled(const Tile& all, const ScaleRuns& scales, int64_t first) const;

  DType x_;
  DType y_;
  TileFn first_;
  TileFn second_;
  Scaling scaling_ = Scaling::kDivide;
  Rounding rounding_ = Rounding::kNearest;
  FillFn fill_ = FillRuns();
};

}  // namespace quantd::cpu
