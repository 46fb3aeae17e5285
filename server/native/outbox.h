#pragma once

#include <cstdint>
#include <deque>
#include <string>
#include <vector>

#include "absl/strings/string_view.h"
#include "tensor/buffer.h"
#include "transport/frame.h"

namespace quantd {

// A Run call's results, from the memory that they are computed into until they are in a message.
class Outbox {
 public:
  // From now on the first output goes round and round `memory`, which the caller calls `range`.
  void SetDestination(SharedRange range, Buffer memory);

  // Says that the destination holds the whole output, so that its caller waits for no part of it.
  void ExpectLateReader() { worth_sending_ = range_.size; }

  // As JobOptions::allocate_output. What would cross the destination's end gets memory of its own.
  Buffer Allocate(size_t output, int64_t offset, int64_t size) const;

  void Add(absl::string_view tensor, const Buffer& bytes);

  bool empty() const { return chunks_.empty(); }
  bool fills_a_message() const { return inline_bytes_ >= kFrameBytes; }
  // A reference to shared memory costs almost nothing beside its message, so several go together.
  bool is_worth_sending() const {
    return shared_bytes_ == 0 || shared_bytes_ >= worth_sending_ || fills_a_message();
  }

  // Takes one message's worth.
  std::vector<TensorChunk> Take();

 private:
  SharedRange range_;
  Buffer destination_;
  std::deque<TensorChunk> chunks_;
  int64_t worth_sending_ = 0;
  int64_t inline_bytes_ = 0;
  int64_t shared_bytes_ = 0;
};

}  // namespace quantd
