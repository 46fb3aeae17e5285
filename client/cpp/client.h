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
#include "client/cpp/options.h"
#include "quantd/v1/quantd.pb.h"
#include "tensor/attribute.h"
#include "tensor/spec.h"
#include "tensor/tensor.h"

namespace grpc {
class Channel;
}

namespace quantd {

class Channels;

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
};

struct Call {
  std::string op;
  std::vector<Input> inputs;
  Attributes attributes;
  // Pins a kind of device ("cuda") or one device ("cuda:1"). Empty lets the server choose.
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
  std::string request_id;  // In the server's log.
};

struct RunResult {
  std::map<std::string, Tensor> outputs;
  RunSummary summary;
};

// Thread-safe, and cheap to copy. Each method blocks, and calls readers and sinks on its own
// thread. Errors carry the server's code and message.
class Client {
 public:
  // `addresses` is HOST:PORT or unix:PATH, or a list of them with commas. Calls take turns among
  // them, and among the addresses of a DNS name. Connections are made on first use.
  static absl::StatusOr<Client> Connect(const std::string& addresses, const ClientOptions& options);
  // Connects with the default options. If that fails, each call returns the error.
  explicit Client(const std::string& addresses);
  // On an in-process channel the server may read an input after a failed call has returned, so its
  // Cords must own their bytes, not Borrow them.
  explicit Client(std::shared_ptr<grpc::Channel> channel, RetryOptions retry = {.max_retries = 0});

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

  // OK if a server reports `service` as serving: "" for readiness, or "liveness".
  absl::Status CheckHealth(const std::string& service = "",
                           absl::Duration timeout = absl::Seconds(5)) const;

 private:
  explicit Client(std::shared_ptr<const Channels> channels) : channels_(std::move(channels)) {}

  template <class Response>
  absl::StatusOr<Response> CallUnary(const std::string& method,
                                     const google::protobuf::MessageLite& request,
                                     absl::Duration timeout = absl::InfiniteDuration()) const;

  absl::StatusOr<std::shared_ptr<const Channels>> channels_;
};

}  // namespace quantd
