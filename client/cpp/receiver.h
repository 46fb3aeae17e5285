#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cpp/client.h"
#include "client/cpp/rings.h"
#include "grpcpp/support/byte_buffer.h"
#include "transport/frame.h"

namespace quantd {

// Checks a call's replies against their plan and passes them to the sink, over all of its attempts.
class Receiver {
 public:
  explicit Receiver(OutputSink& sink) : sink_(sink) {}

  // Null until this attempt's first reply.
  const v1::Plan* plan() const { return plan_ ? &*plan_ : nullptr; }

  // The bytes of the first output so far. Needs a plan.
  int64_t received() const { return received_.front(); }

  // `rings` is null unless the server has been given a destination.
  absl::Status Receive(const grpc::ByteBuffer& message, const Rings* rings);
  // Checks that the replies were complete.
  absl::Status Close() const;
  const RunSummary& summary() const { return *summary_; }

  // Forgets this attempt. Returns false if the sink has bytes of it that it cannot give up.
  bool Rewind();

 private:
  absl::Status Open(v1::Plan plan);
  absl::Status Write(TensorChunk chunk);

  OutputSink& sink_;
  std::optional<std::vector<NamedSpec>> outputs_;  // What the sink was opened with.
  std::optional<v1::Plan> plan_;
  std::vector<int64_t> received_;
  std::optional<RunSummary> summary_;
};

}  // namespace quantd
