#include "server/rpc/service.h"

#include "base/status_macros.h"
#include "device/self_test/self_test.h"
#include "proto/convert.h"
#include "quantd/v1/quantd.grpc.pb.h"
#include "server/engine/engine.h"
#include "server/rpc/messages.h"
#include "server/rpc/run_reactor.h"

namespace quantd {
namespace {

// Run is raw, so that tensor bytes stay in gRPC's buffers. The other methods are rare or slow, and
// run on gRPC's synchronous threads, where they cannot hold up a stream.
class QuantdService final : public v1::Quantd::WithRawCallbackMethod_Run<v1::Quantd::Service> {
 public:
  explicit QuantdService(Engine& engine) : engine_(engine) {}

  RawReactor* Run(grpc::CallbackServerContext* context) override {
    return StartRunReactor(engine_, *context);
  }

  grpc::Status Infer(grpc::ServerContext* /*context*/, const v1::InferRequest* request,
                     v1::InferResponse* response) override {
    return ToGrpc([&] {
      QUANTD_ASSIGN_OR_RETURN(const Request call, FromProto(request->call()));
      QUANTD_ASSIGN_OR_RETURN(const PlannedRequest planned, engine_.registry().PlanRequest(call));
      *response->mutable_plan() = ToProto(planned);
      return engine_.pool().CheckPin(request->call().device());
    }());
  }

  grpc::Status ListOps(grpc::ServerContext* /*context*/, const v1::ListOpsRequest* /*request*/,
                       v1::ListOpsResponse* response) override {
    for (const Op& op : engine_.registry().ops()) *response->add_ops() = ToProto(op.schema);
    return grpc::Status::OK;
  }

  grpc::Status ListDevices(grpc::ServerContext* /*context*/,
                           const v1::ListDevicesRequest* /*request*/,
                           v1::ListDevicesResponse* response) override {
    for (const DeviceReport& report : engine_.pool().Report())
      *response->add_devices() = ToProto(report);
    return grpc::Status::OK;
  }

  grpc::Status SelfTest(grpc::ServerContext* context, const v1::SelfTestRequest* request,
                        v1::SelfTestResponse* response) override {
    const auto examinations = engine_.pool().Examine(request->device(), [context](Device& device) {
      return LongSelfTest(device, [context] { return context->IsCancelled(); });
    });
    if (!examinations.ok()) return ToGrpc(examinations.status());
    for (const Examination& examination : *examinations)
      *response->add_devices() = ToProto(examination);
    return grpc::Status::OK;
  }

 private:
  Engine& engine_;
};

}  // namespace

std::unique_ptr<grpc::Service> MakeQuantdService(Engine& engine) {
  return std::make_unique<QuantdService>(engine);
}

}  // namespace quantd
