#include "server/standard/reflection.h"

#include <memory>
#include <optional>
#include <string>

#include "base/status_macros.h"
#include "google/protobuf/descriptor.pb.h"
#include "server/calls/router.h"
#include "standard/reflection.pb.h"
#include "transport/wire.h"

namespace quantd {
namespace {

using google::protobuf::DescriptorPool;
using grpc::reflection::v1alpha::ServerReflectionRequest;
using grpc::reflection::v1alpha::ServerReflectionResponse;

// None of the server's schemas imports another or has an extension, so one file is a whole answer.
ServerReflectionResponse Answer(const ServerReflectionRequest& request, const Router& router) {
  const DescriptorPool& pool = *DescriptorPool::generated_pool();
  ServerReflectionResponse response;
  response.set_valid_host(request.host());
  *response.mutable_original_request() = request;
  const google::protobuf::FileDescriptor* file =
      request.has_file_by_filename()
          ? pool.FindFileByName(request.file_by_filename())
          : pool.FindFileContainingSymbol(request.file_containing_symbol());
  if (file != nullptr) {
    google::protobuf::FileDescriptorProto schema;
    file->CopyTo(&schema);
    response.mutable_file_descriptor_response()->add_file_descriptor_proto(
        schema.SerializeAsString());
  } else if (request.has_list_services()) {
    for (const std::string& service : router.services()) {
      if (pool.FindServiceByName(service) != nullptr)
        response.mutable_list_services_response()->add_service()->set_name(service);
    }
  } else if (pool.FindMessageTypeByName(request.all_extension_numbers_of_type()) != nullptr) {
    response.mutable_all_extension_numbers_response()->set_base_type_name(
        request.all_extension_numbers_of_type());
  } else {
    response.mutable_error_response()->set_error_code(grpc::StatusCode::NOT_FOUND);
    response.mutable_error_response()->set_error_message("the server's schemas lack that name");
  }
  return response;
}

class ReflectionReactor final : public CallReactor {
 public:
  ReflectionReactor(const Router& router, Gate& gate, grpc::CallbackServerContext& context)
      : CallReactor(gate, context, "ServerReflectionInfo", Access::kWatchers), router_(router) {}

 private:
  absl::Status Advance() override {
    if (!can_write()) return absl::OkStatus();
    QUANTD_ASSIGN_OR_RETURN(const std::optional<std::string> message, TakeSmallMessage());
    if (!message) {
      if (input_ended()) Succeed();
      return absl::OkStatus();
    }
    ServerReflectionRequest request;
    if (!request.ParseFromString(*message)) return Malformed();
    has_answered_ = true;
    Write(ToByteBuffer(Answer(request, router_).SerializeAsString()));
    return absl::OkStatus();
  }

  // Tools keep the stream open for as long as they may need a schema.
  Awaiting awaiting() const override { return has_answered_ ? Awaiting::kWork : Awaiting::kCaller; }
  void Release() override {}

  const Router& router_;
  bool has_answered_ = false;
};

}  // namespace

void RouteReflection(Gate& gate, Router& router) {
  for (const char* service :
       {"grpc.reflection.v1.ServerReflection", "grpc.reflection.v1alpha.ServerReflection"}) {
    router.Add(service, "ServerReflectionInfo",
               [&gate, &router](grpc::CallbackServerContext& context) {
                 return std::make_shared<ReflectionReactor>(router, gate, context)->Begin();
               });
  }
}

}  // namespace quantd
