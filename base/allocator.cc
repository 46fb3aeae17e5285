#include "base/allocator.h"

#include <malloc.h>

#include "base/math.h"

namespace quantd {

void KeepFreedMemory() {
  mallopt(M_MMAP_THRESHOLD, 16 * kMiB);
  mallopt(M_TRIM_THRESHOLD, 64 * kMiB);
}

}  // namespace quantd
