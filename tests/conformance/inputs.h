// Tensors to feed the operators.
#pragma once

#include <cstdint>
#include <random>
#include <vector>

#include "tensor/tensor.h"
#include "tests/reference/numbers.h"

namespace quantd::test {

// Seeded random choices.
class Draw {
 public:
  explicit Draw(uint64_t seed) : bits_(seed) {}

  // Both ends included.
  int64_t Between(int64_t low, int64_t high);
  bool Flip() { return Between(0, 1) == 1; }
  template <typename T, size_t kCount>
  T OneOf(const T (&choices)[kCount]) {
    return choices[Between(0, kCount - 1)];
  }

  Tensor Normal(const TensorSpec& spec, float deviation = 1);
  // Spread evenly over the binades from 2^-6 to 2.
  Tensor Scales(const TensorSpec& spec);
  // Whole multiples of `unit`, up to `limit` of them either way.
  Tensor Multiples(const TensorSpec& spec, int limit, float unit = 1);
  // Any code at all, so NaN too.
  Tensor Bits(const TensorSpec& spec);
  // An [n, n] matrix with a single 1 or -1 in each row and column.
  Tensor Permutation(DType dtype, int64_t n);
  // A matrix with one row for each element of `peaks`. That element lies anywhere in its row, among
  // smaller values of both signs.
  Tensor RowsAround(const Tensor& peaks, int64_t columns);

 private:
  Tensor Sample(const Tensor& pool, const Shape& shape);

  std::mt19937_64 bits_;
};

// Rounds the last dimension up to what `dtype` can pack.
Shape Packable(Shape shape, DType dtype);

// Fills a tensor with `values` or `codes`, over and over.
Tensor Repeat(const TensorSpec& spec, const std::vector<float>& values);
Tensor RepeatCodes(const TensorSpec& spec, const std::vector<reference::Code>& codes);
// The elements of `tensor`, over and over, in another shape.
Tensor Resize(const Tensor& tensor, const Shape& shape);

// The next three are 1-D, with a length that any dtype can pack.

// For a dtype of at most 16 bits.
Tensor EveryCode(DType dtype);

// The values of `format` and the ties between them, times `scale`, each with its two neighbours in
// `dtype`. It includes the tie past the largest value. For an integer format, only those near zero.
Tensor Ties(DType format, DType dtype, float scale = 1);

// The values on which a conversion from `dtype` may go wrong: zeros, subnormals, infinities, NaNs,
// the limits of every other dtype, and those that a second rounding would move.
Tensor EdgeValues(DType dtype);

// A few of the same, for a float input: short enough to cross with other choices.
std::vector<float> Extremes(DType dtype);

}  // namespace quantd::test
