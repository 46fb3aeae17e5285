#include "client/cpp/client.h"

#include <utility>

#include "absl/time/clock.h"
#include "base/errors.h"
#include "base/status_macros.h"
#include "base/text.h"
#include "client/cpp/run_stream.h"
#include "grpcpp/create_channel.h"
#include "proto/convert.h"
#include "quantd/v1/quantd.grpc.pb.h"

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

void SetTimeout(grpc::ClientContext& context, absl::Duration timeout) {
  if (timeout != absl::InfiniteDuration())
    context.set_deadline(absl::ToChronoTime(absl::Now() + timeout));
}

template <class Request, class Response>
absl::StatusOr<Response> CallUnary(
    const std::shared_ptr<grpc::Channel>& channel,
    grpc::Status (v1::Quantd::Stub::*method)(grpc::ClientContext*, const Request&, Response*),
    const Request& request, absl::Duration timeout = absl::InfiniteDuration()) {
  grpc::ClientContext context;
  SetTimeout(context, timeout);
  v1::Quantd::Stub stub(channel);
  Response response;
  QUANTD_RETURN_IF_ERROR(FromGrpc((stub.*method)(&context, request, &response)));
  return response;
}

template <class Message>
std::vector<Message> ToVector(const google::protobuf::RepeatedPtrField<Message>& messages) {
  return {messages.begin(), messages.end()};
}

class MemorySink final : public OutputSink {
 public:
  explicit MemorySink(std::map<std::string, Tensor>& outputs) : outputs_(outputs) {}

  absl::Status Open(absl::Span<const NamedSpec> outputs) override {
    for (const auto& [name, spec] : outputs) by_index_.push_back(&(outputs_[name] = {spec}));
    return absl::OkStatus();
  }

  absl::Status Write(size_t output, int64_t /*offset*/, absl::Cord bytes) override {
    by_index_[output]->bytes.Append(std::move(bytes));
    return absl::OkStatus();
  }

 private:
  std::map<std::string, Tensor>& outputs_;
  std::vector<Tensor*> by_index_;
};

}  // namespace

Input Input::FromTensor(std::string name, Tensor tensor) {
  const auto read = [name, tensor](int64_t offset, int64_t size) -> absl::StatusOr<absl::Cord> {
    if (std::cmp_equal(tensor.bytes.size(), tensor.spec.num_bytes()))
      return tensor.bytes.Subcord(offset, size);
    return Invalid(
        "%s is %s, which has %d bytes, but the tensor holds %d; check its dtype and shape",
        Quote(name), ToString(tensor.spec), tensor.spec.num_bytes(), tensor.bytes.size());
  };
  return {std::move(name), std::move(tensor.spec), read};
}

Client::Client(const std::string& address)
    : channel_(grpc::CreateChannel(address, grpc::InsecureChannelCredentials())),
      address_(Quote(address)) {}

Client::Client(std::shared_ptr<grpc::Channel> channel) : channel_(std::move(channel)) {}

absl::Status Client::Explained(const absl::Status& status) const {
  if (!absl::IsUnavailable(status) || address_.empty()) return status;
  if (channel_->GetState(false) == GRPC_CHANNEL_READY) return status;
  return WithContext(
      absl::StrCat("cannot reach quantd at ", address_, "; check that it is running there"),
      status);
}

absl::StatusOr<RunSummary> Client::Run(const Call& call, OutputSink& sink) const {
  for (const Input& input : call.inputs) {
    QUANTD_RETURN_IF_ERROR(
        WithContext(Printable(call.op), CheckSpec(Printable(input.name), input.spec)));
    if (!input.read)
      return Invalid("the input %s has no reader; make it with Input::FromTensor",
                     Quote(input.name));
  }
  v1::RunRequest head;
  *head.mutable_call() = ToProto(call);
  grpc::ClientContext context;
  SetTimeout(context, call.timeout);
  absl::StatusOr<RunSummary> summary = RunStream(channel_, context, head, call, sink);
  QUANTD_RETURN_IF_ERROR(Explained(summary.status()));
  return summary;
}

absl::StatusOr<RunResult> Client::Run(const Call& call) const {
  RunResult result;
  MemorySink sink(result.outputs);
  QUANTD_ASSIGN_OR_RETURN(result.summary, Run(call, sink));
  return result;
}

absl::StatusOr<std::vector<NamedSpec>> Client::Infer(const Call& call) const {
  v1::InferRequest request;
  *request.mutable_call() = ToProto(call);
  const auto response = CallUnary(channel_, &v1::Quantd::Stub::Infer, request, call.timeout);
  QUANTD_RETURN_IF_ERROR(Explained(response.status()));
  return FromProto(response->plan().outputs());
}

absl::StatusOr<std::vector<v1::OpSchema>> Client::ListOps() const {
  const auto response = CallUnary(channel_, &v1::Quantd::Stub::ListOps, {});
  QUANTD_RETURN_IF_ERROR(Explained(response.status()));
  return ToVector(response->ops());
}

absl::StatusOr<std::vector<v1::DeviceStatus>> Client::ListDevices() const {
  const auto response = CallUnary(channel_, &v1::Quantd::Stub::ListDevices, {});
  QUANTD_RETURN_IF_ERROR(Explained(response.status()));
  return ToVector(response->devices());
}

absl::StatusOr<std::vector<v1::DeviceSelfTest>> Client::SelfTest(const std::string& device) const {
  v1::SelfTestRequest request;
  request.set_device(Printable(device));
  const auto response = CallUnary(channel_, &v1::Quantd::Stub::SelfTest, request);
  QUANTD_RETURN_IF_ERROR(Explained(response.status()));
  return ToVector(response->devices());
}

}  // namespace quantd
