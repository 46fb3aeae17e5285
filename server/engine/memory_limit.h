#pragma once

#include <cstdint>
#include <filesystem>

namespace quantd {

// The memory that this process may use: the machine's, or the lowest limit of its control group and
// those above it. /proc and /sys are looked for under `root`.
int64_t MemoryLimit(const std::filesystem::path& root = "/");

// Half of the limit. The rest is for the transport's buffers, the allocator and devices' runtimes.
int64_t DefaultMemoryBudget();

}  // namespace quantd
