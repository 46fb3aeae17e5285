#include "base/process_limits.h"

#include <sched.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <string>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/strings/str_split.h"
#include "base/descriptor.h"
#include "base/math.h"

namespace quantd {
namespace {

using std::filesystem::path;

// The folders of the process's group and of those above it, in both versions of control groups. A
// container may see its own group at the top of the mount, so some need not exist.
std::vector<path> GroupFolders(const path& root, const std::string& controller) {
  std::vector<path> folders;
  std::ifstream groups(root / "proc/self/cgroup");
  // Each line is ID:CONTROLLERS:GROUP, and version 2 names no controllers.
  for (std::string line; std::getline(groups, line);) {
    const std::vector<std::string> fields = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() < 3) continue;
    const std::vector<std::string> controllers = absl::StrSplit(fields[1], ',');
    if (!fields[1].empty() && !absl::c_linear_search(controllers, controller)) continue;
    const path mount = root / "sys/fs/cgroup" / fields[1];
    for (path group = path(fields[2]).relative_path();; group = group.parent_path()) {
      folders.push_back(mount / group);
      if (group.empty()) break;
    }
  }
  return folders;
}

// The positive numbers that a file starts with. "max" and -1 both mean no limit.
std::vector<int64_t> LimitsIn(const path& file) {
  std::vector<int64_t> numbers;
  std::ifstream text(file);
  for (int64_t number = 0; text >> number && number > 0;) numbers.push_back(number);
  return numbers;
}

}  // namespace

int64_t MemoryLimit(const path& root) {
  int64_t lowest = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGE_SIZE);
  for (const path& folder : GroupFolders(root, "memory")) {
    for (const char* file : {"memory.max", "memory.limit_in_bytes"}) {
      for (const int64_t limit : LimitsIn(folder / file)) lowest = std::min(lowest, limit);
    }
  }
  return lowest;
}

int CoreLimit(const path& root) {
  cpu_set_t cores;
  int64_t lowest = sched_getaffinity(0, sizeof(cores), &cores) == 0 ? CPU_COUNT(&cores)
                                                                    : sysconf(_SC_NPROCESSORS_ONLN);
  for (const path& folder : GroupFolders(root, "cpu")) {
    std::vector<int64_t> quota_and_period;
    for (const char* file : {"cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"})
      absl::c_copy(LimitsIn(folder / file), std::back_inserter(quota_and_period));
    if (quota_and_period.size() == 2)
      lowest = std::min(lowest, CeilDiv(quota_and_period[0], quota_and_period[1]));
  }
  return static_cast<int>(lowest);
}

bool HasSpareDescriptor(int reserve) {
  // A new descriptor gets the lowest free number.
  const Descriptor next(eventfd(0, EFD_CLOEXEC));
  return next && next.get() < sysconf(_SC_OPEN_MAX) - reserve;
}

}  // namespace quantd
