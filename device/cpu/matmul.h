// Products of the small matrices that FlatQuant uses, which all fit in the L2 cache.
#pragma once

#include <cstdint>
#include <optional>

namespace quantd::cpu {

// The products work in whole vectors and in bands of rows, so b and c must have room for
// kMatmulRowMultiple - 1 more rows, and then for kMatmulSpareCells more cells.
inline constexpr int64_t kMatmulRowMultiple = 4;
inline constexpr int64_t kMatmulSpareCells = 64;

// c[rows, columns] = a[rows, depth] @ b[depth, columns], dense and row-major, in float32. `a` and
// `b` are arrays of 32-bit cells.
struct Product {
  const uint8_t* a;
  const uint8_t* b;
  int64_t rows;
  int64_t depth;
  int64_t columns;
  float* c;
  // Memory of a's size to fetch meanwhile. It is never read, so it need not exist.
  const uint8_t* upcoming = a;
};

using MatmulFn = void (*)(const Product& product);

// Each cell is a float32.
MatmulFn Float32Matmul();

// Products on the processor's bfloat16 dot product, which does twice the work of a multiply-add but
// flushes subnormals to zero.
struct BFloat16Matmul {
  // Each cell is two bfloat16 values that are neighbours in depth, which halves `depth`.
  MatmulFn multiply;
  // Rounds a float32 matrix without subnormals to bfloat16 and pairs its rows, for use as `b`.
  void (*pair_rows)(const float* matrix, int64_t rows, int64_t columns, void* cells);
  // Whether each of `count` bfloat16 values is zero or at least `least` in magnitude.
  bool (*none_below)(const uint8_t* x, int64_t count, float least);
};

// Empty on a processor without that instruction.
std::optional<BFloat16Matmul> FindBFloat16Matmul();

}  // namespace quantd::cpu
