#include "server/engine/memory_limit.h"

#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <string>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_split.h"

namespace quantd {
namespace {

// A container may see its own group at the top of the mount, so missing folders are passed over.
int64_t LowestLimit(const std::filesystem::path& mount, std::filesystem::path group,
                    const char* file) {
  int64_t lowest = INT64_MAX;
  for (group = group.relative_path();; group = group.parent_path()) {
    int64_t limit = 0;  // "max" is no number, and no limit.
    if (std::ifstream(mount / group / file) >> limit) lowest = std::min(lowest, limit);
    if (group.empty()) return lowest;
  }
}

}  // namespace

int64_t MemoryLimit(const std::filesystem::path& root) {
  int64_t limit = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGE_SIZE);
  const std::filesystem::path mount = root / "sys/fs/cgroup";
  std::ifstream groups(root / "proc/self/cgroup");
  // Each line is ID:CONTROLLERS:GROUP, and version 2 names no controllers.
  for (std::string line; std::getline(groups, line);) {
    const std::vector<std::string> fields = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() < 3) continue;
    if (fields[1].empty()) {
      limit = std::min(limit, LowestLimit(mount, fields[2], "memory.max"));
    } else if (absl::StrContains(fields[1], "memory")) {
      limit = std::min(limit, LowestLimit(mount / "memory", fields[2], "memory.limit_in_bytes"));
    }
  }
  return limit;
}

int64_t DefaultMemoryBudget() {
  static const int64_t budget = MemoryLimit() / 2;
  return budget;
}

}  // namespace quantd
