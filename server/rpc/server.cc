#include "server/rpc/server.h"

#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/time/clock.h"
#include "base/errors.h"
#include "base/status_macros.h"
#include "base/text.h"
#include "device/discover.h"
#include "device/self_test/self_test.h"
#include "grpcpp/ext/proto_server_reflection_plugin.h"
#include "grpcpp/grpcpp.h"
#include "server/engine/engine.h"
#include "server/rpc/service.h"

namespace quantd {
namespace {

constexpr int kLargestMessage = 256 * kMiB;

bool IsUnixSocket(const std::string& address) { return absl::StartsWith(address, "unix:"); }

// gRPC would take a missing port for 443, and a missing host for every interface.
absl::Status CheckAddress(const std::string& address) {
  const size_t colon = address.rfind(':');
  uint32_t port = 0;
  if (IsUnixSocket(address) ||
      (colon != std::string::npos && colon > 0 &&
       absl::SimpleAtoi(address.substr(colon + 1), &port) && port <= 65535)) {
    return absl::OkStatus();
  }
  return Invalid(
      "the address to listen on is %s; give HOST:PORT, such as 127.0.0.1:50051, or unix:PATH",
      Quote(address));
}

class GrpcServer final : public Server {
 public:
  GrpcServer(std::unique_ptr<Engine> engine, absl::Duration grace_period)
      : engine_(std::move(engine)),
        service_(MakeQuantdService(*engine_)),
        grace_period_(grace_period) {}

  ~GrpcServer() override {
    if (server_ == nullptr) return;
    server_->GetHealthCheckService()->Shutdown();
    server_->Shutdown(absl::ToChronoTime(absl::Now() + grace_period_));
  }

  absl::Status Listen(const std::vector<std::string>& addresses) {
    grpc::EnableDefaultHealthCheckService(true);
    grpc::reflection::InitProtoReflectionServerBuilderPlugin();
    grpc::ServerBuilder builder;
    builder.RegisterService(service_.get());
    builder.SetMaxReceiveMessageSize(kLargestMessage);
    // Otherwise a second server on the same port would silently take half of the connections.
    builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
    // A compressed message would be inflated past every limit.
    builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_GZIP, false);
    builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_DEFLATE, false);
    std::vector<int> ports(addresses.size());
    for (size_t i = 0; i < addresses.size(); ++i) {
      builder.AddListeningPort(addresses[i], grpc::InsecureServerCredentials(), &ports[i]);
    }

    server_ = builder.BuildAndStart();
    if (server_ == nullptr) {
      return absl::UnavailableError(absl::StrFormat(
          "cannot listen on %s; check that it is an address of this machine and not in use",
          Printable(absl::StrJoin(addresses, " and "))));
    }
    server_->GetHealthCheckService()->SetServingStatus("quantd.v1.Quantd", true);
    for (size_t i = 0; i < addresses.size(); ++i) {
      const std::string& given = addresses[i];
      addresses_.push_back(IsUnixSocket(given)
                               ? given
                               : absl::StrCat(given.substr(0, given.rfind(':') + 1), ports[i]));
    }
    return absl::OkStatus();
  }

  const std::vector<std::string>& addresses() const override { return addresses_; }
  std::shared_ptr<grpc::Channel> InProcessChannel() override {
    return server_->InProcessChannel({});
  }

 private:
  const std::unique_ptr<Engine> engine_;
  const std::unique_ptr<grpc::Service> service_;
  const absl::Duration grace_period_;
  std::vector<std::string> addresses_;
  std::unique_ptr<grpc::Server> server_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Server>> Server::Start(const ServerOptions& options) {
  QUANTD_ASSIGN_OR_RETURN(Devices devices, OpenDevices(options.devices, options.threads));
  const EngineOptions engine_options = {.pool = {.examiner = AdmissionSelfTest}};
  return Start(options, std::make_unique<Engine>(std::move(devices), engine_options));
}

absl::StatusOr<std::unique_ptr<Server>> Server::Start(const ServerOptions& options,
                                                      std::unique_ptr<Engine> engine) {
  for (const std::string& address : options.listen) QUANTD_RETURN_IF_ERROR(CheckAddress(address));
  auto server = std::make_unique<GrpcServer>(std::move(engine), options.grace_period);
  QUANTD_RETURN_IF_ERROR(server->Listen(options.listen));
  return server;
}

}  // namespace quantd
