#include "device/ascend/recipes/rectangles.h"

#include <algorithm>

namespace quantd::ascend {

absl::InlinedVector<Rectangle, 5> Rectangles(int64_t first, int64_t count, int64_t channels,
                                             int64_t inner) {
  absl::InlinedVector<Rectangle, 5> rectangles;
  while (count > 0) {
    const int64_t channel = first / inner % channels;
    Rectangle next = {.first_channel = channel, .inner = inner};
    if (first % inner != 0 || count < inner) {
      next.inner = std::min(inner - first % inner, count);
    } else {
      next.channels = std::min(channels - channel, count / inner);
      if (next.channels == channels) next.outer = count / inner / channels;
    }
    rectangles.push_back(next);
    first += next.size();
    count -= next.size();
  }
  return rectangles;
}

}  // namespace quantd::ascend
