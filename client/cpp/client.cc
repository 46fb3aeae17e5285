#include "client/cpp/client.h"

#include <utility>

#include "base/errors.h"
#include "base/status_macros.h"
#include "base/text.h"
#include "client/cpp/run_stream.h"
#include "google/protobuf/wrappers.pb.h"
#include "grpcpp/channel.h"
#include "grpcpp/generic/generic_stub.h"
#include "grpcpp/impl/codegen/proto_utils.h"
#include "transport/convert.h"

namespace quantd {
namespace {

v1::Call ToProto(const Call& call) {
  v1::Call message;
  message.set_op(Printable(call.op));
  message.set_device(Printable(call.device));
  for (const Input& input : call.inputs)
    *message.add_inputs() = quantd::ToProto(NamedSpec{input.name, input.spec});
  for (const auto& [name, value] : call.attributes)
    (*message.mutable_attributes())[Printable(name)] = quantd::ToProto(value);
  return message;
}

std::string PathOf(absl::string_view method) { return absl::StrCat("/quantd.v1.Quantd/", method); }

Attempt TryUnary(const std::shared_ptr<grpc::Channel>& channel, grpc::ClientContext& context,
                 const std::string& method, const google::protobuf::MessageLite& request,
                 google::protobuf::MessageLite& response) {
  using google::protobuf::MessageLite;
  grpc::CompletionQueue queue;
  const auto call = grpc::TemplatedGenericStub<MessageLite, MessageLite>(channel).PrepareUnaryCall(
      &context, method, request, &queue);
  call->StartCall();
  grpc::Status outcome;
  call->Finish(&response, &outcome, &outcome);
  void* tag = nullptr;
  bool ok = false;
  queue.Next(&tag, &ok);
  const absl::Status status = OutcomeOf(outcome, context);
  return {status, absl::IsUnavailable(status)};
}

template <class Message>
std::vector<Message> ToVector(const google::protobuf::RepeatedPtrField<Message>& messages) {
  return {messages.begin(), messages.end()};
}

}  // namespace

absl::StatusOr<Client> Client::Connect(const std::string& addresses, const ClientOptions& options) {
  QUANTD_ASSIGN_OR_RETURN(auto channels, Channels::Open(addresses, options));
  return Client(std::move(channels));
}

Client::Client(const std::string& addresses) : channels_(Channels::Open(addresses, {})) {}

Client::Client(std::shared_ptr<grpc::Channel> channel, RetryOptions retry)
    : channels_(std::make_shared<Channels>(std::vector{std::move(channel)}, std::move(retry))) {}

template <class Response>
absl::StatusOr<Response> Client::CallUnary(const std::string& method,
                                           const google::protobuf::MessageLite& request,
                                           absl::Duration timeout) const {
  Response response;
  const auto attempt = [&](const auto& channel, grpc::ClientContext& context) {
    return TryUnary(channel, context, method, request, response);
  };
  QUANTD_RETURN_IF_ERROR(channels_.status());
  QUANTD_RETURN_IF_ERROR((*channels_)->Call(timeout, attempt));
  return response;
}

absl::StatusOr<RunSummary> Client::Run(const Call& call, OutputSink& sink) const {
  for (const Input& input : call.inputs) {
    QUANTD_RETURN_IF_ERROR(
        WithContext(Printable(call.op), CheckSpec(Printable(input.name), input.spec)));
  }
  v1::RunRequest head;
  *head.mutable_call() = ToProto(call);
  Receiver receiver(sink);
  const auto attempt = [&](const auto& channel, grpc::ClientContext& context) {
    return RunStream(channel, context, head, call.inputs, receiver, (*channels_)->regions());
  };
  QUANTD_RETURN_IF_ERROR(channels_.status());
  QUANTD_RETURN_IF_ERROR((*channels_)->Call(call.timeout, attempt));
  return receiver.summary();
}

absl::StatusOr<std::vector<NamedSpec>> Client::Infer(const Call& call) const {
  v1::InferRequest request;
  *request.mutable_call() = ToProto(call);
  QUANTD_ASSIGN_OR_RETURN(const auto response,
                          CallUnary<v1::InferResponse>(PathOf("Infer"), request, call.timeout));
  return FromProto(response.plan().outputs());
}

absl::StatusOr<std::vector<v1::OpSchema>> Client::ListOps() const {
  QUANTD_ASSIGN_OR_RETURN(const auto response,
                          CallUnary<v1::ListOpsResponse>(PathOf("ListOps"), v1::ListOpsRequest()));
  return ToVector(response.ops());
}

absl::StatusOr<std::vector<v1::DeviceStatus>> Client::ListDevices() const {
  QUANTD_ASSIGN_OR_RETURN(
      const auto response,
      CallUnary<v1::ListDevicesResponse>(PathOf("ListDevices"), v1::ListDevicesRequest()));
  return ToVector(response.devices());
}

absl::StatusOr<std::vector<v1::DeviceSelfTest>> Client::SelfTest(const std::string& device) const {
  v1::SelfTestRequest request;
  request.set_device(Printable(device));
  QUANTD_ASSIGN_OR_RETURN(const auto response,
                          CallUnary<v1::SelfTestResponse>(PathOf("SelfTest"), request));
  return ToVector(response.devices());
}

absl::Status Client::CheckHealth(const std::string& service, absl::Duration timeout) const {
  // On the wire these are grpc.health.v1's messages, whose schema a program may link only once.
  constexpr int kServing = 1;
  google::protobuf::StringValue request;
  request.set_value(Printable(service));
  const auto response =
      CallUnary<google::protobuf::Int32Value>("/grpc.health.v1.Health/Check", request, timeout);
  QUANTD_RETURN_IF_ERROR(response.status());
  if (response->value() == kServing) return absl::OkStatus();
  return absl::UnavailableError(
      "the server is stopping, has no working device, or has no room for connections; its log says "
      "which");
}

}  // namespace quantd
