#include "checkpoint/tasks.h"

#include <algorithm>
#include <atomic>
#include <thread>

#include "base/status_macros.h"

namespace quantd {
namespace {

// Enough to keep the disk, the wire and the devices busy together. Each holds a few MiB.
constexpr size_t kThreads = 8;

}  // namespace

absl::Status RunTasks(const std::vector<Task>& tasks, const Progress& progress) {
  int64_t total_bytes = 0;
  for (const Task& task : tasks) total_bytes += task.bytes;
  std::vector<absl::Status> statuses(tasks.size());
  std::atomic<size_t> next = 0;
  std::atomic<int64_t> done_bytes = 0;
  const auto work = [&] {
    for (size_t i = next++; i < tasks.size(); i = next++) {
      statuses[i] = tasks[i].run();
      if (statuses[i].ok()) statuses[i] = progress(done_bytes += tasks[i].bytes, total_bytes);
      if (!statuses[i].ok()) next = tasks.size();
    }
  };
  std::vector<std::thread> threads(std::min(kThreads, tasks.size()));
  for (std::thread& thread : threads) thread = std::thread(work);
  for (std::thread& thread : threads) thread.join();
  for (const absl::Status& status : statuses) QUANTD_RETURN_IF_ERROR(status);
  return absl::OkStatus();
}

}  // namespace quantd
