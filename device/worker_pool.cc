#include "device/worker_pool.h"

#include <utility>

namespace quantd {

WorkerPool::WorkerPool(int size) {
  threads_.reserve(size);
  for (int worker = 0; worker < size; ++worker)
    threads_.emplace_back(&WorkerPool::Work, this, worker);
}

WorkerPool::~WorkerPool() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  wake_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

void WorkerPool::Schedule(Task task) {
  // Notifies under the lock: once the task has run, nothing keeps this pool alive.
  const std::lock_guard lock(mutex_);
  tasks_.push_back(std::move(task));
  WakeOne();
}

// One at a time, each waking the next. Woken together, while their waker still has its core, two
// workers are often put on one core and left there for milliseconds.
void WorkerPool::WakeOne() {
  if (waking_ || sleeping_ == 0 || tasks_.empty()) return;
  waking_ = true;
  wake_.notify_one();
}

void WorkerPool::Work(int worker) {
  while (true) {
    std::unique_lock lock(mutex_);
    while (!stopping_ && tasks_.empty()) {
      ++sleeping_;
      wake_.wait(lock);
      --sleeping_;
      waking_ = false;
    }
    if (tasks_.empty()) return;
    const Task task = std::move(tasks_.front());
    tasks_.pop_front();
    WakeOne();
    lock.unlock();
    task(worker);
  }
}

}  // namespace quantd
