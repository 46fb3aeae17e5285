// The limit of any kernel: reading its input and writing its output, with no arithmetic.
#pragma once

#include "device/worker_pool.h"
#include "tensor/buffer.h"

namespace quantd::bench {

// Reads all of `from` and writes all of `to`, in step, on every worker unless they are small.
void MoveBytes(const Buffer& from, const Buffer& to, bool bypass_cache, WorkerPool& workers);

}  // namespace quantd::bench
