#include "server/native/service.h"

#include "base/status_macros.h"
#include "runtime/engine.h"
#include "runtime/self_test/self_test.h"
#include "server/calls/router.h"
#include "server/calls/unary_reactor.h"
#include "server/native/run_reactor.h"
#include "transport/descriptions.h"

namespace quantd {
namespace {

using Context = grpc::ServerContextBase;

absl::Status Infer(Engine& engine, const Context& /*context*/, const v1::InferRequest& request,
                   v1::InferResponse& response) {
  QUANTD_ASSIGN_OR_RETURN(const Request call, FromProto(request.call()));
  QUANTD_ASSIGN_OR_RETURN(const PlannedRequest planned, engine.registry().PlanRequest(call));
  *response.mutable_plan() = ToProto(planned);
  return engine.pool().CheckPin(request.call().device());
}

absl::Status ListOps(Engine& engine, const Context& /*context*/,
                     const v1::ListOpsRequest& /*request*/, v1::ListOpsResponse& response) {
  for (const Op& op : engine.registry().ops()) *response.add_ops() = ToProto(op);
  return absl::OkStatus();
}

absl::Status ListDevices(Engine& engine, const Context& /*context*/,
                         const v1::ListDevicesRequest& /*request*/,
                         v1::ListDevicesResponse& response) {
  for (const DeviceReport& report : engine.pool().Report())
    *response.add_devices() = ToProto(report);
  return absl::OkStatus();
}

absl::Status SelfTest(Engine& engine, const Context& context, const v1::SelfTestRequest& request,
                      v1::SelfTestResponse& response) {
  const auto examiner = [&context](Device& device) {
    return LongSelfTest(device, [&context] { return context.IsCancelled(); });
  };
  QUANTD_ASSIGN_OR_RETURN(const std::vector<Examination> examinations,
                          engine.pool().Examine(request.device(), examiner));
  for (const Examination& examination : examinations)
    *response.add_devices() = ToProto(examination);
  return absl::OkStatus();
}

template <class In, class Out>
UnaryMethod MethodOf(absl::string_view name, Engine& engine,
                     absl::Status (*handle)(Engine&, const Context&, const In&, Out&),
                     bool is_slow = false) {
  return UnaryMethod::Of<In, Out>(name, std::bind_front(handle, std::ref(engine)), is_slow);
}

}  // namespace

void RouteQuantd(Engine& engine, const Regions& regions, Gate& gate, Router& router) {
  constexpr absl::string_view kService = "quantd.v1.Quantd";
  router.Add(kService, "Run", [&engine, &regions, &gate](grpc::CallbackServerContext& context) {
    return StartRunReactor(engine, regions, gate, context);
  });
  for (const UnaryMethod& method :
       {MethodOf("Infer", engine, Infer), MethodOf("ListOps", engine, ListOps),
        MethodOf("ListDevices", engine, ListDevices),
        MethodOf("SelfTest", engine, SelfTest, /*is_slow=*/true)}) {
    Route(kService, method, gate, router);
  }
}

}  // namespace quantd
