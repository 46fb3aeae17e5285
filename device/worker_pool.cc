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
  wake_.notify_one();
}

void WorkerPool::Work(int worker) {
  while (true) {
    std::unique_lock lock(mutex_);
    wake_.wait(lock, [this] { return stopping_ || !tasks_.empty(); });
    if (tasks_.empty()) return;
    const Task task = std::move(tasks_.front());
    tasks_.pop_front();
    lock.unlock();
    task(worker);
  }
}

}  // namespace quantd
