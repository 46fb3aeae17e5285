#include "base/process_limits.h"

#include <unistd.h>

#include <fstream>

#include "absl/strings/str_cat.h"
#include "gtest/gtest.h"

namespace quantd::test {
namespace {

namespace fs = std::filesystem;

class ProcessLimits : public testing::Test {
 protected:
  void TearDown() override { fs::remove_all(root_); }

  void Write(const char* path, const char* text) const {
    fs::create_directories((root_ / path).parent_path());
    std::ofstream(root_ / path) << text;
  }

  const fs::path root_ = absl::StrCat(testing::TempDir(), "quantd-cgroups-", getpid());
};

TEST_F(ProcessLimits, MemoryIsTheLowestOfTheMachineAndTheControlGroups) {
  const int64_t machine = MemoryLimit(root_);
  Write("proc/self/cgroup", "0::/pod/container\n");
  Write("sys/fs/cgroup/pod/container/memory.max", "max\n");
  EXPECT_EQ(MemoryLimit(root_), machine);
  Write("sys/fs/cgroup/pod/memory.max", "5000\n");
  EXPECT_EQ(MemoryLimit(root_), 5000);
  Write("proc/self/cgroup", "5:cpu:/pod\n4:memory:/seen/only/by/the/host\n0::/\n");
  Write("sys/fs/cgroup/memory/memory.limit_in_bytes", "7000\n");
  EXPECT_EQ(MemoryLimit(root_), 7000);
}

TEST_F(ProcessLimits, AQuotaCountsAsTheCoresThatItWouldKeepBusy) {
  const int machine = CoreLimit(root_);
  Write("proc/self/cgroup", "0::/pod/container\n");
  Write("sys/fs/cgroup/pod/container/cpu.max", "max 100000\n");
  EXPECT_EQ(CoreLimit(root_), machine);
  Write("sys/fs/cgroup/pod/cpu.max", "100001 100000\n");
  EXPECT_EQ(CoreLimit(root_), std::min(machine, 2));
  Write("sys/fs/cgroup/pod/cpu.max", "25000 100000\n");
  EXPECT_EQ(CoreLimit(root_), 1);

  Write("proc/self/cgroup", "5:cpu,cpuacct:/pod\n4:cpuset:/\n");
  Write("sys/fs/cgroup/cpu,cpuacct/pod/cpu.cfs_period_us", "100000\n");
  Write("sys/fs/cgroup/cpu,cpuacct/pod/cpu.cfs_quota_us", "-1\n");
  EXPECT_EQ(CoreLimit(root_), machine);
  Write("sys/fs/cgroup/cpu,cpuacct/pod/cpu.cfs_quota_us", "100000\n");
  EXPECT_EQ(CoreLimit(root_), 1);
}

}  // namespace
}  // namespace quantd::test
