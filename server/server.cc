#include "server/server.h"

#include <algorithm>
#include <utility>

#include "absl/time/clock.h"
#include "base/errors.h"
#include "base/log.h"
#include "base/process_limits.h"
#include "base/status_macros.h"
#include "base/text.h"
#include "grpcpp/grpcpp.h"
#include "runtime/engine.h"
#include "runtime/local_executor.h"
#include "server/calls/gate.h"
#include "server/calls/router.h"
#include "server/native/service.h"
#include "server/network/listener.h"
#include "server/oip/service.h"
#include "server/shared_memory/region_socket.h"
#include "server/standard/health.h"
#include "server/standard/reflection.h"
#include "transport/address.h"

namespace quantd {
namespace {

constexpr int kShortestPingIntervalMs = 10'000;
constexpr int64_t kHealthPortBytes = 16 * kMiB;

absl::Status CheckAddresses(const ServerOptions& options) {
  std::vector<std::string> addresses = options.listen;
  if (!options.health_listen.empty()) addresses.push_back(options.health_listen);
  for (const std::string& address : addresses) {
    if (IsUnixSocket(address) || ParseHostPort(address)) continue;
    return Invalid("the address to listen on is %s; give HOST:PORT, such as %s, or unix:PATH",
                   Quote(address), kDefaultAddress);
  }
  if (options.metrics_listen.empty() || ParseHostPort(options.metrics_listen))
    return absl::OkStatus();
  return Invalid("the address for metrics is %s; give HOST:PORT, such as 127.0.0.1:9090",
                 Quote(options.metrics_listen));
}

class GrpcServer final : public Server {
 public:
  explicit GrpcServer(ServerOptions options) : options_(std::move(options)) {}

  ~GrpcServer() override {
    DropReadiness();
    if (!gate_) return;
    // After Shutdown, gRPC closes a connection as soon as its last reply is written, and the
    // reset can overtake that reply. Shutting down afterwards begins with a ping, which cannot.
    const auto deadline = absl::ToChronoTime(absl::Now() + options_.grace_period);
    gate_->Drain(deadline);
    // These go first, so that a successor that gets an address gets its companion too.
    region_sockets_.clear();
    if (main_) main_->Stop(deadline);
  }

  // Without an engine it makes one, once the options have passed: that can take seconds.
  absl::Status Open(std::unique_ptr<Engine> engine) {
    QUANTD_RETURN_IF_ERROR(CheckAddresses(options_));
    QUANTD_ASSIGN_OR_RETURN(security_, Security::Create(options_.security, options_.listen));
    engine_ = std::move(engine);
    if (engine_ == nullptr) {
      QUANTD_ASSIGN_OR_RETURN(
          engine_, OpenEngine({options_.devices, options_.threads, options_.memory_budget}));
    }
    if (!options_.metrics_listen.empty()) {
      QUANTD_ASSIGN_OR_RETURN(metrics_,
                              Metrics::Serve(options_.metrics_listen, *engine_, *security_));
      metrics_address_ =
          absl::StrCat(ParseHostPort(options_.metrics_listen)->host, ":", metrics_->port());
    }
    gate_.emplace(options_, *security_, metrics_.get());
    QUANTD_ASSIGN_OR_RETURN(main_, Listener::Open(options_.listen));
    ServeRegions();
    QUANTD_RETURN_IF_ERROR(ServeCalls());
    return options_.health_listen.empty() ? absl::OkStatus() : ServeHealth();
  }

  const std::vector<std::string>& addresses() const override { return main_->addresses(); }
  const std::string& health_address() const override { return health_address_; }
  const std::string& metrics_address() const override { return metrics_address_; }
  std::shared_ptr<grpc::Channel> InProcessChannel() override { return main_->InProcessChannel(); }

  void DropReadiness() override { stopping_ = true; }

 private:
  bool IsReady() const {
    return !stopping_ && !engine_->pool().AllQuarantined() &&
           HasSpareDescriptor(kDescriptorsKeptFromCallers);
  }

  // Callers do without shared memory where they cannot have it, so a failure here is not fatal.
  void ServeRegions() {
    regions_.emplace(engine_->budget());
    const bool authenticates =
        !options_.security.token_file.empty() || !options_.security.tls_client_ca.empty();
    for (const std::string& address : options_.listen) {
      if (!IsUnixSocket(address)) continue;
      auto opened = RegionSocket::Open(address, *regions_, authenticates);
      if (opened.ok()) {
        region_sockets_.push_back(*std::move(opened));
      } else {
        Log(LogLevel::kWarning, "no shared memory on %s: %s", address, opened.status().message());
      }
    }
  }

  absl::Status ServeCalls() {
    Router& router = router_.emplace(*gate_);
    RouteQuantd(*engine_, *regions_, *gate_, router);
    oip::RouteInference(*engine_, readiness_, *gate_, router);
    RouteHealth(readiness_, *gate_, router);
    RouteReflection(*gate_, router);
    grpc::ServerBuilder builder;
    builder.RegisterCallbackGenericService(&router);

    const Limits& limits = options_.limits;
    builder.SetMaxReceiveMessageSize(static_cast<int>(limits.max_message_bytes));
    // gRPC buffers a whole message before anything can refuse it, and each connection keeps read
    // buffers for the largest that it has carried. At this quota it frees those, and then resets
    // streams.
    int64_t quota = std::max(engine_->budget().total_bytes(), limits.max_message_bytes) +
                    MemoryBudget::kQueueBytes;
#if QUANTD_GRPC_MINOR_VERSION >= 64
    // Under overload these releases widen the streams' windows until the quota is full, and then
    // reset most calls. They also count more towards it.
    builder.AddChannelArgument(GRPC_ARG_HTTP2_BDP_PROBE, 0);
    builder.AddChannelArgument(GRPC_ARG_HTTP2_STREAM_LOOKAHEAD_BYTES, int{256 * kKiB});
    quota += 192 * kMiB;
#endif
    builder.SetResourceQuota(grpc::ResourceQuota().Resize(quota));
    builder.AddChannelArgument(
        GRPC_ARG_MAX_CONNECTION_AGE_MS,
        static_cast<int>(absl::ToInt64Milliseconds(limits.max_connection_age)));
    builder.AddChannelArgument(GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS,
                               kShortestPingIntervalMs);
    return main_->Serve(builder, security_->MakeCredentials(), kDescriptorsKeptFromCallers);
  }

  absl::Status ServeHealth() {
    QUANTD_ASSIGN_OR_RETURN(health_, Listener::Open({options_.health_listen}));
    health_address_ = health_->addresses().front();
    RouteHealth(readiness_, *gate_, health_router_.emplace(*gate_));
    grpc::ServerBuilder builder;
    builder.RegisterCallbackGenericService(&*health_router_);
    builder.SetMaxReceiveMessageSize(kKiB);
    builder.SetResourceQuota(grpc::ResourceQuota().Resize(kHealthPortBytes));
    return health_->Serve(builder, grpc::InsecureServerCredentials(), kDescriptorsKeptFromProbes);
  }

  const ServerOptions options_;
  std::unique_ptr<Security> security_;
  std::unique_ptr<Engine> engine_;
  std::unique_ptr<Metrics> metrics_;
  std::optional<Regions> regions_;
  std::vector<std::unique_ptr<RegionSocket>> region_sockets_;
  std::atomic<bool> stopping_ = false;
  const Readiness readiness_ = [this] { return IsReady(); };
  std::optional<Gate> gate_;
  std::optional<Router> router_;
  std::optional<Router> health_router_;
  std::unique_ptr<Listener> main_;
  std::unique_ptr<Listener> health_;
  std::string health_address_;
  std::string metrics_address_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Server>> Server::Start(const ServerOptions& options) {
  return Start(options, nullptr);
}

absl::StatusOr<std::unique_ptr<Server>> Server::Start(const ServerOptions& options,
                                                      std::unique_ptr<Engine> engine) {
  auto server = std::make_unique<GrpcServer>(options);
  QUANTD_RETURN_IF_ERROR(server->Open(std::move(engine)));
  return server;
}

}  // namespace quantd
