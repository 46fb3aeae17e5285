#pragma once

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cpp/client.h"
#include "proto/frame.h"

namespace quantd {

// Cuts a call's inputs into messages, in the order that lets the server hold the least.
class Feeder {
 public:
  // The inputs' specs are valid, and the inputs outlive the feeder.
  explicit Feeder(const std::vector<Input>& inputs);

  int64_t remaining_bytes() const;

  // From now on, the plan's sliced inputs go in step with each other, after all the others.
  void Follow(const v1::Plan& plan);

  // Reads the next message's worth.
  absl::StatusOr<std::vector<TensorChunk>> Next();

 private:
  struct Cursor {
    const Input* input = nullptr;
    int64_t size = 0;
    int64_t sent = 0;
    bool sliced = false;
  };

  Cursor* FurthestBehind();

  std::vector<Cursor> cursors_;
};

}  // namespace quantd
