#include "base/allocator.h"

#include <malloc.h>

#include "base/math.h"
#include "base/process_limits.h"

namespace quantd {

void KeepFreedMemory() {
  mallopt(M_MMAP_THRESHOLD, 16 * kMiB);
  mallopt(M_TRIM_THRESHOLD, 64 * kMiB);
  // Each arena keeps the most that it has ever held, and by default there are eight for each core.
  mallopt(M_ARENA_MAX, 1 + CoreLimit() / 8);
}

void ReturnFreedMemory() { malloc_trim(0); }

}  // namespace quantd
