#include "server/standard/health.h"

#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "base/errors.h"
#include "base/text.h"
#include "server/calls/unary_reactor.h"
#include "standard/health.pb.h"

namespace quantd {
namespace {

using grpc::health::v1::HealthCheckRequest;
using grpc::health::v1::HealthCheckResponse;

constexpr absl::string_view kService = "grpc.health.v1.Health";

enum class Subject : uint8_t { kReadiness, kLiveness, kUnknown };

Subject SubjectOf(const HealthCheckRequest& request) {
  if (request.service() == "liveness") return Subject::kLiveness;
  const bool is_known = request.service().empty() || request.service() == "quantd.v1.Quantd";
  return is_known ? Subject::kReadiness : Subject::kUnknown;
}

HealthCheckResponse::ServingStatus HealthOf(Subject subject, const Readiness& is_ready) {
  if (subject == Subject::kUnknown) return HealthCheckResponse::SERVICE_UNKNOWN;
  return subject == Subject::kLiveness || is_ready() ? HealthCheckResponse::SERVING
                                                     : HealthCheckResponse::NOT_SERVING;
}

// Looks at the health on each of the gate's ticks, and reports every change.
class WatchReactor final : public CallReactor {
 public:
  WatchReactor(Readiness is_ready, Gate& gate, grpc::CallbackServerContext& context)
      : CallReactor(gate, context, "Watch", Access::kWatchers), is_ready_(std::move(is_ready)) {}

 private:
  absl::Status Advance() override {
    if (!subject_) {
      QUANTD_ASSIGN_OR_RETURN(const std::optional<std::string> message, TakeSmallMessage());
      if (!message)
        return input_ended() ? Invalid("the call has no message; send one") : absl::OkStatus();
      HealthCheckRequest request;
      if (!request.ParseFromString(*message)) return Malformed();
      subject_ = SubjectOf(request);
    }
    const auto health = HealthOf(*subject_, is_ready_);
    if (health == reported_.status() || !can_write()) return absl::OkStatus();
    reported_.set_status(health);
    Write(ToByteBuffer(reported_.SerializeAsString()));
    return absl::OkStatus();
  }

  Awaiting awaiting() const override { return subject_ ? Awaiting::kWork : Awaiting::kCaller; }
  void Release() override {}

  const Readiness is_ready_;
  std::optional<Subject> subject_;
  HealthCheckResponse reported_;
};

}  // namespace

void RouteHealth(const Readiness& is_ready, Gate& gate, Router& router) {
  const auto check = [is_ready](const auto& /*context*/, const HealthCheckRequest& request,
                                HealthCheckResponse& response) {
    response.set_status(HealthOf(SubjectOf(request), is_ready));
    if (response.status() != HealthCheckResponse::SERVICE_UNKNOWN) return absl::OkStatus();
    return absl::NotFoundError(
        absl::StrFormat("the server reports no health for %s; give liveness, or nothing",
                        Quote(request.service())));
  };
  Route(kService,
        UnaryMethod::Of<HealthCheckRequest, HealthCheckResponse>("Check", check).OpenToAnyone(),
        gate, router);
  router.Add(kService, "Watch", [is_ready, &gate](grpc::CallbackServerContext& context) {
    return std::make_shared<WatchReactor>(is_ready, gate, context)->Begin();
  });
}

}  // namespace quantd
