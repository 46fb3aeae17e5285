#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "device/ascend/call.h"
#include "device/ascend/cann/cann.h"
#include "device/ascend/kept_weights.h"
#include "device/ascend/memory_pool.h"

namespace quantd::ascend {

// The calls of one slab on their way through a stream: one upload, the launches, one download. The
// device touches only the batch's own memory, so keep the batch until the stream is idle.
class Batch {
 public:
  // If `weight` is null and the calls have one, it takes an upload of its own.
  Batch(const Cann& cann, MemoryPool& device_memory, MemoryPool& pinned_memory, Weight weight)
      : cann_(cann),
        device_memory_(device_memory),
        pinned_memory_(pinned_memory),
        weight_(std::move(weight)) {}

  const Weight& weight() const { return weight_; }

  // Part of the work may be queued even after an error.
  absl::Status Enqueue(const std::vector<Call>& calls, AclStream stream);

  // Once the stream has finished, checks the results and copies them to the calls' outputs.
  absl::Status Collect(const std::vector<Call>& calls) const;

 private:
  // Where a call's tensors lie, the same in the pinned block as in the device's.
  struct Offsets {
    std::vector<int64_t> inputs;
    std::vector<int64_t> outputs;
  };

  void LayOut(const std::vector<Call>& calls);
  absl::Status UploadWeight(const Call::Operand<absl::Cord>& weight, AclStream stream);
  absl::Status Launch(const Call& call, const Offsets& offsets, AclStream stream);
  absl::StatusOr<void*> Workspace(int64_t size);

  const Cann& cann_;
  MemoryPool& device_memory_;
  MemoryPool& pinned_memory_;
  Weight weight_;
  MemoryPool::Block pinned_weight_;

  std::vector<Offsets> offsets_;
  int64_t input_bytes_ = 0;  // All inputs come first.
  int64_t total_bytes_ = 0;
  MemoryPool::Block pinned_;
  MemoryPool::Block device_;
  std::vector<MemoryPool::Block> workspaces_;  // Rising in size.
};

}  // namespace quantd::ascend
