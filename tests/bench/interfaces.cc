#include "tests/bench/interfaces.h"

#include <algorithm>
#include <memory>
#include <semaphore>
#include <utility>

#include "absl/time/clock.h"
#include "base/process_limits.h"
#include "base/status_macros.h"
#include "client/cpp/client.h"
#include "device/cpu/cpu_device.h"
#include "device/cpu/slab_policy.h"
#include "grpcpp/create_channel.h"
#include "server/oip/datatypes.h"
#include "tests/bench/echo.h"
#include "tests/bench/move_bytes.h"
#include "tests/server/inference_calls.h"
#include "transport/wire.h"

namespace quantd::bench {
namespace {

constexpr int kMostTries = 500;

Buffer Touched(int64_t size) {
  Buffer buffer = Buffer::Allocate(size);
  std::fill_n(buffer.data(), size, 1);
  return buffer;
}

absl::Cord AllInput(const Workload& workload) {
  absl::Cord bytes;
  for (const auto& [name, tensor] : workload.tensors) bytes.Append(tensor.bytes);
  return bytes;
}

int64_t OutputBytes(const Workload& workload) {
  int64_t bytes = 0;
  for (const TensorSpec& output : workload.planned.plan.outputs) bytes += output.num_bytes();
  return bytes;
}

// Without the features that Quantd's client turns off, too.
std::shared_ptr<grpc::Channel> PlainChannel(const std::string& address) {
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(-1);
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  arguments.SetInt(GRPC_ARG_ENABLE_CHANNELZ, 0);
  return grpc::CreateCustomChannel(address, grpc::InsecureChannelCredentials(), arguments);
}

class Discard final : public OutputSink {
  absl::Status Open(absl::Span<const NamedSpec> /*outputs*/) override { return absl::OkStatus(); }
  absl::Status Write(size_t /*output*/, int64_t /*offset*/, absl::Cord /*bytes*/) override {
    return absl::OkStatus();
  }
};

}  // namespace

absl::StatusOr<Timed> KernelCall(const Workload& workload) {
  static Device& cpu = *MakeCpuDevice().release();
  const Plan& plan = workload.planned.plan;
  const auto launch = std::make_shared<Launch>(plan.launch);
  if (plan.bind) QUANTD_RETURN_IF_ERROR(plan.bind(workload.tensors, launch->computation));
  QUANTD_ASSIGN_OR_RETURN(const std::shared_ptr<Kernel> kernel, cpu.Prepare(launch));
  Slab slab = {.num_units = launch->partition.units, .read_late = true};
  for (const std::string& name : plan.sliced_inputs)
    slab.inputs.push_back(workload.tensors.at(name).bytes);
  for (const TensorSpec& output : plan.outputs) slab.outputs.push_back(Touched(output.num_bytes()));
  return [kernel, slab, finished = std::make_shared<std::binary_semaphore>(0)] {
    absl::Status status;
    kernel->Submit(slab, [&status, &finished](absl::Status outcome) {
      status = std::move(outcome);
      finished->release();
    });
    finished->acquire();
    return status;
  };
}

Timed CopyCall(const Workload& workload) {
  const bool bypass_cache =
      cpu::SlabPolicy(workload.planned.plan.launch, 1).BypassesCache({.read_late = true});
  // The real bytes, since some processors write zeros faster than other values.
  const absl::Cord input = AllInput(workload);
  const Buffer from = Buffer::Allocate(std::ssize(input));
  CopyTo(input, from.data());
  return [bypass_cache, from, to = Touched(OutputBytes(workload)),
          workers = std::make_shared<WorkerPool>(CoreLimit())] {
    MoveBytes(from, to, bypass_cache, *workers);
    return absl::OkStatus();
  };
}

absl::StatusOr<Timed> RunCall(const Workload& workload, const std::string& address,
                              const std::string& tls_ca) {
  QUANTD_ASSIGN_OR_RETURN(const Client client, Client::Connect(address, {.tls_ca = tls_ca}));
  Call call = {.op = workload.request.op, .attributes = workload.request.attributes};
  for (const auto& [name, tensor] : workload.tensors)
    call.inputs.push_back(Input::FromTensor(name, tensor));
  return [client, call] {
    Discard sink;
    return client.Run(call, sink).status();
  };
}

Timed InferCall(const Workload& workload, const std::string& address) {
  inference::ModelInferRequest head;
  head.set_model_name(workload.request.op);
  for (const auto& [name, value] : workload.request.attributes)
    (*head.mutable_parameters())[name].set_string_param(std::get<std::string>(value));
  MessageBuilder message;
  for (const auto& [name, tensor] : workload.tensors) {
    inference::InferTensor& input = *head.add_inputs();
    input.set_name(name);
    input.set_datatype(oip::CarrierOf(tensor.spec.dtype).name);
    input.mutable_shape()->Add(tensor.spec.shape.begin(), tensor.spec.shape.end());
    message.Copy(FieldPrefix(inference::ModelInferRequest::kRawInputContentsFieldNumber,
                             tensor.bytes.size()));
    message.Share(tensor.bytes);
  }
  message.Copy(head.SerializeAsString());
  return [channel = PlainChannel(address), request = std::move(message).Build()] {
    // A busy server refuses calls, and this protocol's clients leave retrying to their callers.
    absl::Status status;
    for (int tries = 0; tries < kMostTries; ++tries, absl::SleepFor(absl::Milliseconds(10))) {
      status = test::CallInference<grpc::ByteBuffer>(channel, request).status();
      if (!absl::IsUnavailable(status)) break;
    }
    return status;
  };
}

Timed EchoCall(const Workload& workload, const std::string& address) {
  return [channel = PlainChannel(address), input = AllInput(workload),
          bytes_out = OutputBytes(workload)] { return CallEcho(channel, input, bytes_out); };
}

}  // namespace quantd::bench
