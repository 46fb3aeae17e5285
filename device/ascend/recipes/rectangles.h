#pragma once

#include <cstdint>

#include "absl/container/inlined_vector.h"

namespace quantd::ascend {

// A part of a row-major [any, channels, inner] array that is itself a whole array.
struct Rectangle {
  int64_t outer = 1;
  int64_t first_channel = 0;
  int64_t channels = 1;
  int64_t inner = 1;

  int64_t size() const { return outer * channels * inner; }
};

// An operator takes whole arrays, and a slab may start and end anywhere. This cuts the `count`
// items from index `first` into at most five rectangles, in order, or three if `inner` is 1.
absl::InlinedVector<Rectangle, 5> Rectangles(int64_t first, int64_t count, int64_t channels,
                                             int64_t inner = 1);

}  // namespace quantd::ascend
