#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <memory>
#include <mutex>
#include <shared_mutex>
#include <vector>

#include "absl/status/status.h"
#include "device/ascend/batch.h"
#include "device/ascend/call.h"
#include "device/ascend/cann/cann.h"
#include "device/ascend/kept_weights.h"
#include "device/ascend/memory_pool.h"
#include "device/device.h"

namespace quantd::ascend {

// What CANN holds for one chip: a context, a stream for each of some threads, and memory.
// Thread-safe. After a fault it refuses work until it is opened again.
class Npu {
 public:
  // Starts closed. `timeout` bounds each wait for the device.
  Npu(std::shared_ptr<const Cann> cann, int32_t id, int streams, std::chrono::milliseconds timeout);

  const Cann& cann() const { return *cann_; }
  MemoryUse memory_use() const { return {device_memory_.held_bytes(), total_bytes_}; }

  // Releases what it holds, and sets all of it up anew.
  absl::Status Open();
  // Fails, and keeps everything, while work that timed out may still be running. Close an Npu
  // before destroying it, and never destroy one that would not close.
  absl::Status Close();

  // Runs the calls to their end. One thread at a time may use each stream. Their weight stays
  // on the device for later calls with the same `owner`.
  absl::Status Run(int stream, const std::vector<Call>& calls,
                   const KeptWeights::Owner& owner = {});

 private:
  struct Lane {
    AclStream stream = nullptr;
    // A wait that times out does not end the work, which still uses this batch's memory.
    std::unique_ptr<Batch> unfinished;
  };

  absl::Status SetUp();
  absl::Status TearDown();
  absl::Status RunOn(Lane& lane, const std::vector<Call>& calls, const KeptWeights::Owner& owner);
  absl::Status Wait(const Lane& lane, std::chrono::milliseconds limit) const;
  absl::Status fault() const;
  void set_fault(const absl::Status& fault);

  const std::shared_ptr<const Cann> cann_;
  const int32_t id_;
  const std::chrono::milliseconds timeout_;
  std::atomic<int64_t> total_bytes_ = 0;
  MemoryPool device_memory_;
  MemoryPool pinned_memory_;
  KeptWeights weights_;

  std::shared_mutex open_mutex_;  // Shared while running, and exclusive to open or close.
  bool device_set_ = false;
  AclContext context_ = nullptr;
  std::vector<Lane> lanes_;

  mutable std::mutex fault_mutex_;
  absl::Status fault_;
};

}  // namespace quantd::ascend
