// The C++ client of a Quantd server.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "client/cpp/options.h"
#include "quantd/v1/quantd.pb.h"
#include "runtime/executor.h"
#include "tensor/buffer.h"

namespace grpc {
class Channel;
}

namespace quantd {

class Channels;

// The executor that calls a server. It is cheap to copy. Errors carry the server's code and
// message.
class Client final : public Executor {
 public:
  // `addresses` is HOST:PORT or unix:PATH, or a list of them with commas. Calls take turns among
  // them, and among the addresses of a DNS name. Connections are made on first use.
  static absl::StatusOr<Client> Connect(const std::string& addresses, const ClientOptions& options);
  // Connects with the default options. If that fails, each call returns the error.
  explicit Client(const std::string& addresses);
  // On an in-process channel the server may read an input after a failed call has returned, so its
  // Cords must own their bytes, not Borrow them.
  explicit Client(std::shared_ptr<grpc::Channel> channel, RetryOptions retry = {.max_retries = 0});

  using Executor::Run;
  absl::StatusOr<RunSummary> Run(const Call& call, OutputSink& sink) const override;
  absl::StatusOr<std::vector<NamedSpec>> Infer(const Call& call) const override;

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
