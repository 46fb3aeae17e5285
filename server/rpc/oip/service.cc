#include "server/rpc/oip/service.h"

#include "base/status_macros.h"
#include "server/engine/engine.h"
#include "server/rpc/oip/infer_reactor.h"
#include "server/rpc/oip/models.h"
#include "server/rpc/router.h"
#include "server/rpc/unary_reactor.h"

namespace quantd::oip {
namespace {

constexpr absl::string_view kServiceName = "inference.GRPCInferenceService";

// Reflection lists only services with a registered method. A generated one would have gRPC read the
// message before there is memory for it, so ModelInfer is registered as a stream: on the wire, a
// unary call is one.
class InferenceService final : public grpc::Service {
 public:
  InferenceService(Engine& engine, Gate& gate) {
    AddMethod(new grpc::internal::RpcServiceMethod(
        infer_path_.c_str(), grpc::internal::RpcMethod::BIDI_STREAMING, nullptr));
    MarkMethodRawCallback(
        0, new grpc::internal::CallbackBidiHandler<grpc::ByteBuffer, grpc::ByteBuffer>(
               [this, &engine, &gate](grpc::CallbackServerContext* context) {
                 return StartInferReactor(engine, gate, unread_, *context);
               }));
  }

 private:
  const std::string infer_path_ = absl::StrCat("/", kServiceName, "/ModelInfer");
  UnreadEstimate unread_;
};

// A method about the server, whose request is empty.
template <class In, class Out, class Fill>
UnaryMethod ServerMethod(absl::string_view name, Fill fill) {
  return UnaryMethod::Of<In, Out>(name, [fill](const auto& /*context*/, const In&, Out& response) {
    fill(response);
    return absl::OkStatus();
  });
}

template <class Out>
UnaryMethod ModelMethod(absl::string_view name, const Registry& registry,
                        Out (*describe)(const Registry&, const OpSchema&)) {
  return UnaryMethod::Of<inference::ModelRequest, Out>(
      name,
      [&registry, describe](const auto& /*context*/, const inference::ModelRequest& request,
                            Out& response) -> absl::Status {
        QUANTD_ASSIGN_OR_RETURN(const OpSchema* const schema,
                                FindModel(registry, request.name(), request.version()));
        response = describe(registry, *schema);
        return absl::OkStatus();
      });
}

}  // namespace

std::unique_ptr<grpc::Service> MakeService(Engine& engine, Gate& gate, Router& router,
                                           const std::atomic<bool>& ready) {
  const Registry& registry = engine.registry();
  const UnaryMethod methods[] = {
      ServerMethod<inference::ServerLiveRequest, inference::ServerLiveResponse>(
          "ServerLive", [](auto& response) { response.set_live(true); }),
      ServerMethod<inference::ServerReadyRequest, inference::ServerReadyResponse>(
          "ServerReady", [&ready](auto& response) { response.set_ready(ready); }),
      ServerMethod<inference::ServerMetadataRequest, inference::ServerMetadataResponse>(
          "ServerMetadata",
          [](auto& response) {
            response.set_name("quantd");
            response.set_version(QUANTD_VERSION);
            response.add_extensions("model_configuration");
          }),
      UnaryMethod::Of<inference::ModelRequest, inference::ModelReadyResponse>(
          "ModelReady",
          [&registry, &ready](const auto& /*context*/, const auto& request, auto& response) {
            response.set_ready(ready &&
                               FindModel(registry, request.name(), request.version()).ok());
            return absl::OkStatus();
          }),
      ModelMethod("ModelMetadata", registry, MetadataOf),
      ModelMethod("ModelConfig", registry, ConfigOf),
  };
  for (const UnaryMethod& method : methods) Route(kServiceName, method, gate, router);
  return std::make_unique<InferenceService>(engine, gate);
}

}  // namespace quantd::oip
