// What runs operators for a caller: LocalExecutor in its own process, or Client on a server.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/cord.h"
#include "absl/time/time.h"
#include "absl/types/span.h"
#include "tensor/attribute.h"
#include "tensor/spec.h"
#include "tensor/tensor.h"

namespace quantd {

// An input whose bytes are fetched as they are sent, so that it need not fit in memory.
struct Input {
  // Returns exactly `size` bytes from `offset`. Reads go forward, and may split an element. A
  // retry starts again from 0; a reader that cannot go back returns an error.
  using Reader = std::function<absl::StatusOr<absl::Cord>(int64_t offset, int64_t size)>;

  // Sends the tensor's bytes without copying them.
  static Input FromTensor(std::string name, Tensor tensor);

  std::string name;
  TensorSpec spec;
  Reader read;  // Infer does not need it.

  // Calls the reader, and checks that there is one and that it gave what was asked for.
  absl::StatusOr<absl::Cord> Read(int64_t offset, int64_t size) const;
};

struct Call {
  std::string op;
  std::vector<Input> inputs;
  Attributes attributes;
  // Pins a kind of device ("cuda") or one device ("cuda:1"). Empty lets the pool choose.
  std::string device;
  // For all attempts together.
  absl::Duration timeout = absl::InfiniteDuration();
};

// Takes a call's results as they arrive. An error from it cancels the call and is returned by Run.
class OutputSink {
 public:
  virtual ~OutputSink() = default;

  // Called once, before any Write.
  virtual absl::Status Open(absl::Span<const NamedSpec> outputs) = 0;
  // `output` indexes Open's list. Each output's bytes come in order.
  virtual absl::Status Write(size_t output, int64_t offset, absl::Cord bytes) = 0;
  // Drops all that was written, so that a retry can write each output again from its start. Another
  // replica's last bits may differ, so attempts are never joined: if this returns false, a call
  // that fails after its first Write is not retried.
  virtual bool Rewind() { return false; }
};

struct RunSummary {
  std::vector<std::string> devices;
  absl::Duration server_time;
  std::string request_id;  // In the server's log, if there is a server.
};

struct RunResult {
  std::map<std::string, Tensor> outputs;
  RunSummary summary;
};

// Thread-safe. Each method blocks, and calls readers and sinks on its own thread.
class Executor {
 public:
  virtual ~Executor() = default;

  // Streams the results to `sink`. They are complete and right only if this returns OK.
  virtual absl::StatusOr<RunSummary> Run(const Call& call, OutputSink& sink) const = 0;
  // Collects the results in memory.
  absl::StatusOr<RunResult> Run(const Call& call) const;

  // Checks a call and returns its outputs' specs, reading no data.
  virtual absl::StatusOr<std::vector<NamedSpec>> Infer(const Call& call) const = 0;
};

}  // namespace quantd
