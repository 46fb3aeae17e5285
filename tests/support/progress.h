#pragma once

#include <condition_variable>
#include <mutex>

namespace quantd::test {

// Lets a test wait for a job's on_progress. Each Wait consumes one Signal.
class Progress {
 public:
  void Signal() {
    const std::lock_guard lock(mutex_);
    ++signals_;
    signalled_.notify_one();
  }

  void Wait() {
    std::unique_lock lock(mutex_);
    signalled_.wait(lock, [this] { return signals_ > 0; });
    --signals_;
  }

 private:
  std::mutex mutex_;
  std::condition_variable signalled_;
  int signals_ = 0;
};

}  // namespace quantd::test
