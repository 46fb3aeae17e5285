#pragma once

#include <cuda_runtime_api.h>

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <list>
#include <mutex>
#include <thread>

namespace quantd::cuda_stand_in {

// The work of one GPU's streams. Nothing runs until somebody waits for its stream, so a missing
// wait shows. Work on the default stream, which is null, is in order with every other. Thread-safe.
class WorkQueue {
 public:
  WorkQueue() : thread_(&WorkQueue::Work, this) {}
  ~WorkQueue();

  void Push(cudaStream_t stream, std::function<void()> run);

  // Returns whether the stream's work so far has run within `patience`.
  bool Await(cudaStream_t stream, std::chrono::milliseconds patience);
  void AwaitAll() { Await(nullptr, std::chrono::hours(1)); }

 private:
  struct Item {
    cudaStream_t stream;
    std::function<void()> run;
    int64_t number;
    bool wanted = false;
  };

  void Work();

  std::mutex mutex_;
  std::condition_variable changed_;
  std::list<Item> unfinished_;
  int64_t pushed_ = 0;
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace quantd::cuda_stand_in
