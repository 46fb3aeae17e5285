#include "base/tuning.h"

#include <malloc.h>
#include <sys/resource.h>

#include "absl/synchronization/mutex.h"
#include "base/math.h"
#include "base/process_limits.h"

namespace quantd {

void TuneProcess() {
  // Debian builds Abseil to search for deadlocks at each of gRPC's locks, under one global lock.
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  // Faulting in the memory of freed messages and slabs again costs more than quantizing them.
  mallopt(M_MMAP_THRESHOLD, 16 * kMiB);
  mallopt(M_TRIM_THRESHOLD, 64 * kMiB);
  // Each arena keeps the most that it has ever held, and by default there are eight for each core.
  mallopt(M_ARENA_MAX, 1 + CoreLimit() / 8);
  // The usual soft limit of 1024 is for programs that use select().
  if (rlimit descriptors = {}; getrlimit(RLIMIT_NOFILE, &descriptors) == 0) {
    descriptors.rlim_cur = descriptors.rlim_max;
    setrlimit(RLIMIT_NOFILE, &descriptors);
  }
}

void ReturnFreedMemory() { malloc_trim(0); }

}  // namespace quantd
