#pragma once

#include <atomic>
#include <cstdint>

#include "absl/status/status.h"

namespace quantd {

// The memory that all running requests may hold together. Thread-safe.
class MemoryBudget {
 public:
  explicit MemoryBudget(int64_t total_bytes) : total_(total_bytes) {}

  int64_t total_bytes() const { return total_; }
  int64_t reserved_bytes() const { return reserved_; }

 private:
  friend class Reservation;

  const int64_t total_;
  std::atomic<int64_t> reserved_ = 0;
};

// One request's share of a budget, which it returns when destroyed.
class Reservation {
 public:
  explicit Reservation(MemoryBudget& budget) : budget_(budget) {}
  Reservation(const Reservation&) = delete;
  Reservation& operator=(const Reservation&) = delete;
  ~Reservation() { budget_.reserved_ -= bytes_; }

  // Fails with kResourceExhausted if `bytes` could never fit, and with kUnavailable, which is worth
  // a retry, if other requests are in the way. Shrinking always works.
  absl::Status Resize(int64_t bytes);

 private:
  MemoryBudget& budget_;
  int64_t bytes_ = 0;
};

// Half of this machine's memory.
int64_t DefaultMemoryBudget();

}  // namespace quantd
