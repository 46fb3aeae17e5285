#include "server/oip/service.h"

#include "base/status_macros.h"
#include "runtime/engine.h"
#include "server/calls/router.h"
#include "server/calls/unary_reactor.h"
#include "server/oip/infer_reactor.h"
#include "server/oip/models.h"

namespace quantd::oip {
namespace {

constexpr absl::string_view kServiceName = "inference.GRPCInferenceService";

// Triton's extensions, by how their methods' names start, and what Quantd has in their place.
constexpr std::pair<absl::string_view, absl::string_view> kExtensions[] = {
    {"SystemSharedMemory",
     "send the tensors in the request, or use Quantd's own clients on a unix: address, which share "
     "memory by themselves"},
    {"CudaSharedMemory", "copy the tensors to the host, and send them in the request"},
    {"ModelStreamInfer", "call ModelInfer, or quantd.v1.Quantd/Run to stream a large tensor"},
    {"ModelStatistics", "read the server's /metrics, which --metrics-listen turns on"},
    {"Repository",
     "each operator is a model that is always loaded; `quantctl ops` lists them, and ModelMetadata "
     "describes one"},
    {"TraceSetting", "send an x-request-id header, which the server's log shows"},
    {"LogSettings", "start quantd with --log-level and --log-format"},
};

// A method about the server, whose request is empty.
template <class In, class Out, class Fill>
UnaryMethod ServerMethod(absl::string_view name, const Fill& fill) {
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

void RouteInference(Engine& engine, const Readiness& is_ready, Gate& gate, Router& router) {
  const Registry& registry = engine.registry();
  const UnaryMethod methods[] = {
      ServerMethod<inference::ServerLiveRequest, inference::ServerLiveResponse>(
          "ServerLive", [](auto& response) { response.set_live(true); })
          .OpenToAnyone(),
      ServerMethod<inference::ServerReadyRequest, inference::ServerReadyResponse>(
          "ServerReady", [is_ready](auto& response) { response.set_ready(is_ready()); })
          .OpenToAnyone(),
      ServerMethod<inference::ServerMetadataRequest, inference::ServerMetadataResponse>(
          "ServerMetadata",
          [](auto& response) {
            response.set_name("quantd");
            response.set_version(QUANTD_VERSION);
            response.add_extensions("model_configuration");
          }),
      UnaryMethod::Of<inference::ModelRequest, inference::ModelReadyResponse>(
          "ModelReady",
          [&registry, is_ready](const auto& /*context*/, const auto& request, auto& response) {
            response.set_ready(is_ready() &&
                               FindModel(registry, request.name(), request.version()).ok());
            return absl::OkStatus();
          }),
      ModelMethod("ModelMetadata", registry, MetadataOf),
      ModelMethod("ModelConfig", registry, ConfigOf),
  };
  for (const UnaryMethod& method : methods) Route(kServiceName, method, gate, router);
  router.Add(kServiceName, "ModelInfer",
             [&engine, &gate,
              unread = std::make_shared<UnreadEstimate>()](grpc::CallbackServerContext& context) {
               return StartInferReactor(engine, gate, *unread, context);
             });
  for (const auto& [prefix, instead] : kExtensions) router.Redirect(kServiceName, prefix, instead);
}

}  // namespace quantd::oip
