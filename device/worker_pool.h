#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace quantd {

// Threads that run tasks in the order given. Thread-safe.
class WorkerPool {
 public:
  // `worker` is in [0, size), and indexes whatever a device keeps for each of its threads.
  using Task = std::function<void(int worker)>;

  explicit WorkerPool(int size);
  // Runs the remaining tasks first.
  ~WorkerPool();

  int size() const { return static_cast<int>(threads_.size()); }
  void Schedule(Task task);

 private:
  void Work(int worker);
  void WakeOne();

  std::mutex mutex_;
  std::condition_variable wake_;
  std::deque<Task> tasks_;
  int sleeping_ = 0;
  bool waking_ = false;
  bool stopping_ = false;
  std::vector<std::thread> threads_;
};

}  // namespace quantd
