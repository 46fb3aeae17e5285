#include "server/rpc/service.h"

#include "base/status_macros.h"
#include "device/self_test/self_test.h"
#include "quantd/v1/quantd.grpc.pb.h"
#include "server/engine/engine.h"
#include "server/rpc/messages.h"
#include "server/rpc/router.h"
#include "server/rpc/run_reactor.h"
#include "server/rpc/unary_reactor.h"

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
  for (const Op& op : engine.registry().ops()) *response.add_ops() = ToProto(op.schema);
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

// Run is raw, so that tensor bytes stay in gRPC's buffers. The others go through the router.
using Quantd = v1::Quantd;
using ServiceBase = Quantd::WithRawCallbackMethod_Run<Quantd::WithGenericMethod_Infer<
    Quantd::WithGenericMethod_ListOps<Quantd::WithGenericMethod_ListDevices<
        Quantd::WithGenericMethod_SelfTest<Quantd::Service>>>>>;

class QuantdService final : public ServiceBase {
 public:
  QuantdService(Engine& engine, const Regions& regions, Gate& gate)
      : engine_(engine), regions_(regions), gate_(gate) {}

  RawReactor* Run(grpc::CallbackServerContext* context) override {
    return StartRunReactor(engine_, regions_, gate_, *context);
  }

 private:
  Engine& engine_;
  const Regions& regions_;
  Gate& gate_;
};

}  // namespace

std::unique_ptr<grpc::Service> MakeQuantdService(Engine& engine, const Regions& regions, Gate& gate,
                                                 Router& router) {
  for (const UnaryMethod& method :
       {MethodOf("Infer", engine, Infer), MethodOf("ListOps", engine, ListOps),
        MethodOf("ListDevices", engine, ListDevices),
        MethodOf("SelfTest", engine, SelfTest, /*is_slow=*/true)}) {
    Route(Quantd::service_full_name(), method, gate, router);
  }
  return std::make_unique<QuantdService>(engine, regions, gate);
}

}  // namespace quantd
