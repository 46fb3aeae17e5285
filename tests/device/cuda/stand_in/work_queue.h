#pragma once

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>

namespace quantd::cuda_stand_in {

// The work of all of one GPU's streams, in order. None of it runs until somebody waits for it, so
// a missing wait always shows. Thread-safe.
class WorkQueue {
 public:
  using Ticket = uint64_t;

  WorkQueue() : thread_(&WorkQueue::Work, this) {}
  ~WorkQueue();

  Ticket Push(std::function<void()> work);

  // Returns whether that work, and all before it, has run within `patience`.
  bool Await(Ticket ticket, std::chrono::milliseconds patience);
  void AwaitAll();

 private:
  void Work();

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::function<void()>> waiting_;
  Ticket pushed_ = 0;
  Ticket wanted_ = 0;
  Ticket finished_ = 0;
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace quantd::cuda_stand_in
