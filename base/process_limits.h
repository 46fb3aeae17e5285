// What this process may use: the machine's share, or the lowest limit of its control group and
// those above it. /proc and /sys are looked for under `root`.
#pragma once

#include <cstdint>
#include <filesystem>

namespace quantd {

int64_t MemoryLimit(const std::filesystem::path& root = "/");

// A quota of CPU time counts as the cores that it would keep busy, rounded up.
int CoreLimit(const std::filesystem::path& root = "/");

// Whether the next file descriptor would leave the last `reserve` of the process's numbers alone.
bool HasSpareDescriptor(int reserve);

}  // namespace quantd
