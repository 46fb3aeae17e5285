#pragma once

#include <cstdint>
#include <functional>

#include "absl/status/status.h"
#include "device/device.h"
#include "device/worker_pool.h"

namespace quantd {

// What a part is given as its `worker` on the thread that calls RunInParts.
inline constexpr int kCallingThread = -1;

using RunPart = std::function<absl::Status(const Slab& part, int worker)>;

// Kernel::Submit for a device with threads: cuts `slab` into parts of whole units, of at most
// `part_bytes` unless one unit is larger, and runs them on `workers`. Parts that have not started
// are dropped after a failure. Nothing but `workers` is used once `done` has been called.
// With `caller_helps`, the calling thread takes the place of one worker.
void RunInParts(WorkerPool& workers, const Partition& partition, Slab slab, int64_t part_bytes,
                RunPart run, Kernel::Done done, bool caller_helps = false);

}  // namespace quantd
