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

void WorkQueue::Push(cudaStream_t stream, std::function<void()> run) {
  const std::lock_guard lock(mutex_);
  unfinished_.push_back({stream, std::move(run), ++pushed_});
}

bool WorkQueue::Await(cudaStream_t stream, std::chrono::milliseconds patience) {
  std::unique_lock lock(mutex_);
  int64_t last = 0;
  bool every_stream = stream == nullptr;
  for (auto item = unfinished_.rbegin(); item != unfinished_.rend(); ++item) {
    every_stream |= item->stream == nullptr;
    if (!every_stream && item->stream != stream) continue;
    item->wanted = true;
    last = std::max(last, item->number);
  }
  changed_.notify_all();
  // What is wanted runs in order, so the last is enough to wait for.
  return changed_.wait_for(lock, patience, [&] {
    return std::ranges::find(unfinished_, last, &Item::number) == unfinished_.end();
  });
}

void WorkQueue::Work() {
  std::unique_lock lock(mutex_);
  while (!stopping_) {
    const auto next = std::ranges::find(unfinished_, true, &Item::wanted);
    if (next == unfinished_.end()) {
      changed_.wait(lock);
      continue;
    }
    lock.unlock();
    next->run();
    lock.lock();
    unfinished_.erase(next);
    changed_.notify_all();
  }
}

}  // namespace quantd::cuda_stand_in
