// The C++ client of a Quantd server.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/cord.h"
#include "absl/time/time.h"
#include "absl/types/span.h"
#include "quantd/v1/quantd.pb.h"
#include "tensor/attribute.h"
#include "tensor/spec.h"
#include "tensor/tensor.h"

namespace grpc {
class Channel;
}

namespace quantd {

// An input whose bytes are fetched as they are sent, so that it need not fit in memory.
struct Input {
  // Returns exactly `size` bytes from `offset`. Reads go forward, and may split an element.
  using Reader = std::function<absl::StatusOr<absl::Cord>(int64_t offset, int64_t size)>;

  // Sends the tensor's bytes without copying them.
  static Input FromTensor(std::string name, Tensor tensor);

  std::string name;
  TensorSpec spec;
  Reader read;  // Infer does not need it.
};

struct Call {
  std::string op;
  std::vector<Input> inputs;
  Attributes attributes;
  // Pins a kind of device ("cuda") or one device ("cuda:1"). Empty lets the server choose.
  std::string device;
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
};

struct RunSummary {
  std::vector<std::string> devices;
  absl::Duration server_time;
};

struct RunResult {
  std::map<std::string, Tensor> outputs;
  RunSummary summary;
};

// Thread-safe, and cheap to copy. Each method blocks, and calls readers and sinks on its own
// thread. Errors carry the server's code and message.
class Client {
 public:
  // `address` is HOST:PORT or unix:PATH. The connection is made on first use.
  explicit Client(const std::string& address);
  explicit Client(std::shared_ptr<grpc::Channel> channel);

  // Streams the results to `sink`. They are complete and right only if this returns OK.
  absl::StatusOr<RunSummary> Run(const Call& call, OutputSink& sink) const;
  // Collects the results in memory.
  absl::StatusOr<RunResult> Run(const Call& call) const;

  // Checks a call and returns its outputs' specs, sending no data.
  absl::StatusOr<std::vector<NamedSpec>> Infer(const Call& call) const;

  absl::StatusOr<std::vector<v1::OpSchema>> ListOps() const;
  absl::StatusOr<std::vector<v1::DeviceStatus>> ListDevices() const;
  // Tests the accelerators that `device` names, or all of them, against the server's CPU.
  absl::StatusOr<std::vector<v1::DeviceSelfTest>> SelfTest(const std::string& device = "") const;

 private:
  absl::Status Explained(const absl::Status& status) const;

  std::shared_ptr<grpc::Channel> channel_;
  std::string address_;  // For messages. Empty if the caller made the channel.
};

}  // namespace quantd
