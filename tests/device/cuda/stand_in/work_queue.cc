#include "tests/device/cuda/stand_in/work_queue.h"

#include <algorithm>
#include <utility>

namespace quantd::cuda_stand_in {

WorkQueue::~WorkQueue() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_all();
  thread_.join();
}

WorkQueue::Ticket WorkQueue::Push(std::function<void()> work) {
  const std::lock_guard lock(mutex_);
  waiting_.push_back(std::move(work));
  return ++pushed_;
}

bool WorkQueue::Await(Ticket ticket, std::chrono::milliseconds patience) {
  std::unique_lock lock(mutex_);
  if (ticket > std::exchange(wanted_, std::max(wanted_, ticket))) changed_.notify_all();
  return changed_.wait_for(lock, patience, [&] { return finished_ >= ticket; });
}

void WorkQueue::AwaitAll() {
  std::unique_lock lock(mutex_);
  const Ticket ticket = wanted_ = pushed_;
  changed_.notify_all();
  changed_.wait(lock, [&] { return finished_ >= ticket; });
}

void WorkQueue::Work() {
  std::unique_lock lock(mutex_);
  while (true) {
    changed_.wait(lock, [this] { return stopping_ || finished_ < wanted_; });
    if (stopping_) return;
    const std::function<void()> work = std::move(waiting_.front());
    waiting_.pop_front();
    lock.unlock();
    work();
    lock.lock();
    ++finished_;
    changed_.notify_all();
  }
}

}  // namespace quantd::cuda_stand_in
