#pragma once

#include <cstdint>

#include "hwy/cache_control.h"

namespace quantd::cpu {

// The memory need not exist. It may lie outside `from`'s array, so pointer arithmetic would not do.
HWY_INLINE void Prefetch(const void* from, int64_t distance) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  hwy::Prefetch(reinterpret_cast<const char*>(reinterpret_cast<intptr_t>(from) + distance));
}

}  // namespace quantd::cpu
