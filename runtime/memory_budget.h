#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <list>
#include <mutex>

#include "absl/status/status.h"
#include "base/math.h"

namespace quantd {

class Reservation;

// The memory that all running requests may hold together, and the queue for it. Thread-safe.
class MemoryBudget {
 public:
  // What the requests in the queue may hold together, beside the budget.
  static constexpr int64_t kQueueBytes = 128 * kMiB;

  explicit MemoryBudget(int64_t total_bytes) : total_(total_bytes) {}

  int64_t total_bytes() const { return total_; }
  int64_t reserved_bytes() const { return reserved_; }
  int64_t queue_length() const;

 private:
  friend class Reservation;

  struct Waiter {
    Reservation* reservation;
    int64_t bytes;  // Beyond its share so far.
    int64_t held_bytes;
    std::function<void()> on_granted;
  };

  bool Fits(int64_t more_bytes) const { return reserved_ + more_bytes <= total_; }
  // Releases `lock` before it tells those whose turn has come.
  void ServeQueue(std::unique_lock<std::mutex> lock);

  const int64_t total_;
  mutable std::mutex mutex_;
  std::atomic<int64_t> reserved_ = 0;
  int64_t held_by_queue_ = 0;
  std::list<Waiter> queue_;
};

// One request's share of a budget. Destroying it returns the share, or leaves the queue.
//
// kResourceExhausted means that the bytes could never fit. kUnavailable, which is worth a retry,
// means that other requests are in the way.
class Reservation {
 public:
  explicit Reservation(MemoryBudget& budget) : budget_(budget) {}
  Reservation(const Reservation&) = delete;
  Reservation& operator=(const Reservation&) = delete;
  ~Reservation();

  // Takes a first share, in order of arrival. If it must wait, it joins the queue, which counts the
  // `held_bytes` that the request keeps meanwhile, and `on_granted` is called later on any thread.
  // Without `on_granted` it never waits.
  absl::Status Acquire(int64_t bytes, int64_t held_bytes, std::function<void()> on_granted);
  bool queued() const { return queued_; }
  // Changes what a queued request keeps meanwhile. It fails if the queue has no room for that.
  absl::Status Hold(int64_t held_bytes);

  // Changes a granted share, ahead of the queue. Shrinking always works. With `on_granted` it may
  // wait at the head of the queue, but only one share at a time: two could wait for each other.
  absl::Status Resize(int64_t bytes, std::function<void()> on_granted = nullptr);

  // Adds to a share what its request could do without: only while nobody waits, and half of the
  // budget stays free.
  bool GrowIfSpare(int64_t more_bytes);

 private:
  friend class MemoryBudget;

  absl::Status Refusal(int64_t bytes) const;

  MemoryBudget& budget_;
  int64_t bytes_ = 0;
  std::atomic<bool> queued_ = false;
  std::list<MemoryBudget::Waiter>::iterator place_;
};

}  // namespace quantd
