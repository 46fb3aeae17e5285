#pragma once

#include <cstdint>

#include "tensor/tensor.h"

namespace quantd {

// How far a tensor is from its reference, summed over any parts of the two.
struct Difference {
  // Both are float32, or both float64. Two NaNs are equal, and so are two infinities of one sign.
  // Any other pair with such a value is infinitely far apart.
  void AddValues(const Tensor& reference, const Tensor& other);
  // Compares the bits of each element, which is as wide in both.
  void AddCodes(const Tensor& reference, const Tensor& other);
  void Add(const Difference& part);

  // In decibels. Infinite if there is no noise, and never NaN.
  double SignalToNoise() const;

  // Sums of squares. Those of float64 values need the wider range.
  long double signal = 0;
  long double noise = 0;
  double largest_error = 0;
  int64_t codes = 0;
  int64_t differing_codes = 0;
};

}  // namespace quantd
