#include <csignal>
#include <iostream>
#include <random>
#include <thread>

#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "base/math.h"
#include "base/status_macros.h"
#include "base/text.h"
#include "grpcpp/create_channel.h"
#include "gtest/gtest.h"
#include "quantd/v1/quantd.grpc.pb.h"
#include "tests/server/inference_calls.h"
#include "tests/soak/server_process.h"
#include "tests/soak/workload.h"
#include "transport/convert.h"

namespace quantd::test {
namespace {

constexpr int kClients = 256;
constexpr int64_t kBudget = 256 * kMiB;
// Together the clients' tensors are ten times the budget.
constexpr int64_t kRows = 10 * kBudget / kClients / (4096 * 2);
constexpr int kTensors = 4;
constexpr int kStages = 5;
constexpr int kCallsPerStage = 40;
// The constant that docs/server.md states.
constexpr int64_t kBeyondBudget = 384 * kMiB;
constexpr int64_t kKeptWhenIdle = 64 * kMiB;

std::vector<v1::RunRequest> MessagesOf(const KnownCall& known) {
  std::vector<v1::RunRequest> messages(CeilDiv(known.x.size(), kMiB));
  messages[0].mutable_call()->set_op(known.call.op);
  *messages[0].mutable_call()->add_inputs() = ToProto(NamedSpec{"x", known.call.inputs[0].spec});
  for (size_t i = 0; i < messages.size(); ++i) {
    v1::Chunk& chunk = *messages[i].add_chunks();
    chunk.set_tensor("x");
    chunk.set_data(std::string(known.x.Subcord(i * kMiB, kMiB)));
  }
  return messages;
}

// docs/protocol.md promises a generated client that an error under load is UNAVAILABLE, or else one
// of gRPC's resets, which it can tell by the missing trailer. Those are tallied as kAborted.
absl::Status AsPromised(const absl::Status& status, const grpc::ClientContext& context) {
  const bool has_code_of_reset = absl::IsInternal(status) || absl::IsResourceExhausted(status) ||
                                 absl::IsCancelled(status) || absl::IsUnknown(status);
  if (!has_code_of_reset || context.GetServerTrailingMetadata().contains(kRequestIdKey))
    return status;
  return absl::AbortedError(status.ToString());
}

// As a generated client does it: without waiting to be admitted.
absl::Status SendEagerly(const std::shared_ptr<grpc::Channel>& channel, const KnownCall& known,
                         const std::vector<v1::RunRequest>& messages) {
  grpc::ClientContext context;
  const auto stream = v1::Quantd::NewStub(channel)->Run(&context);
  std::thread writer([&] {
    for (const v1::RunRequest& message : messages) {
      if (!stream->Write(message)) return;
    }
    stream->WritesDone();
  });
  std::map<std::string, Tensor> outputs;
  for (v1::RunResponse reply; stream->Read(&reply);) {
    for (v1::Chunk& chunk : *reply.mutable_chunks())
      outputs[chunk.tensor()].bytes.Append(std::move(*chunk.mutable_data()));
  }
  writer.join();
  const absl::Status status = FromGrpc(stream->Finish());
  return status.ok() ? known.Compare(outputs) : AsPromised(status, context);
}

// Serialized once, so that the clients share its bytes.
grpc::ByteBuffer ModelInferOf(const KnownCall& known) {
  const Shape& shape = known.call.inputs[0].spec.shape;
  auto request = InferRequestOf(known.call.op, "BF16", {shape.begin(), shape.end()});
  request.add_raw_input_contents(std::string(known.x));
  const grpc::Slice bytes(request.SerializeAsString());
  return {&bytes, 1};
}

absl::Status SendWhole(const std::shared_ptr<grpc::Channel>& channel, const KnownCall& known,
                       const grpc::ByteBuffer& message) {
  QUANTD_ASSIGN_OR_RETURN(inference::ModelInferResponse reply, CallInference(channel, message));
  std::map<std::string, Tensor> outputs;
  for (int i = 0; i < reply.outputs_size(); ++i)
    outputs[reply.outputs(i).name()].bytes = std::move(*reply.mutable_raw_output_contents(i));
  return known.Compare(outputs);
}

std::shared_ptr<grpc::Channel> OwnConnection(const std::string& address) {
  grpc::ChannelArguments arguments;
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  arguments.SetMaxReceiveMessageSize(-1);
  return grpc::CreateCustomChannel(address, grpc::InsecureChannelCredentials(), arguments);
}

// Sends one of the tensors for one of the clients, and checks the result.
using Sender =
    std::function<absl::Status(const std::shared_ptr<grpc::Channel>&, int client, size_t tensor)>;

void ExpectBoundedMemory(const std::vector<KnownCall>& calls, const Sender& send) {
  ServerProcess server({"--listen=127.0.0.1:0", absl::StrCat("--memory-budget=", kBudget)});
  const std::string address = server.address();
  const int64_t at_start = server.MemoryBytes("VmRSS");

  Tally tally;
  std::vector<std::jthread> clients(kClients);
  for (int i = 0; i < kClients; ++i) {
    clients[i] = std::jthread([&, i](const std::stop_token& stop) {
      const std::shared_ptr<grpc::Channel> channel = OwnConnection(address);
      std::minstd_rand random(i + 1);
      while (!stop.stop_requested()) {
        const absl::Status outcome = send(channel, i, random() % kTensors);
        tally.Add(outcome);
        // Backing off is part of the load's shape, and nothing depends on its length.
        if (!outcome.ok()) absl::SleepFor(absl::Milliseconds(100 + random() % 400));
      }
    });
  }
  std::string stages;
  for (int stage = 0; stage < kStages; ++stage) {
    ASSERT_TRUE(tally.Await(kCallsPerStage, absl::Now() + SoakTime() / kStages));
    absl::StrAppend(&stages, " ", FormatBytes(server.MemoryBytes("VmRSS")));
  }
  for (std::jthread& client : clients) client.request_stop();
  clients.clear();

  // Afterwards the whole budget is there again, and using it takes no more memory.
  const int64_t peak = server.MemoryBytes("VmHWM");
  const int64_t after_load = server.MemoryBytes("VmRSS");
  const std::shared_ptr<grpc::Channel> channel = OwnConnection(address);
  // Newer releases of gRPC close new connections until their buffers have been low for a while.
  ASSERT_TRUE(
      channel->WaitForConnected(std::chrono::system_clock::now() + std::chrono::minutes(1)));
  const Client client(channel);
  for (int i = 0; i < kCallsPerStage; ++i) EXPECT_EQ(calls[0].Check(client), absl::OkStatus());
  const int64_t at_end = server.MemoryBytes("VmRSS");
  // The server takes some seconds to notice that it is idle, so only the long form waits for that.
  const absl::Time last_look = absl::Now() + SoakTime() / 10;
  while (server.MemoryBytes("VmRSS") > at_start + kKeptWhenIdle && absl::Now() < last_look)
    absl::SleepFor(absl::Seconds(1));
  const int64_t when_idle = server.MemoryBytes("VmRSS");
  server.Signal(SIGTERM);
  EXPECT_EQ(server.Wait(), 0);

  const int64_t right = tally.count(absl::StatusCode::kOk);
  const int64_t refused = tally.count(absl::StatusCode::kUnavailable);
  EXPECT_GT(refused, 0);
  const int64_t reset = tally.count(absl::StatusCode::kAborted);
  EXPECT_EQ(right + refused + reset, tally.total()) << tally.examples();
  EXPECT_LE(reset, tally.total() / 100) << tally.examples();
  // A sanitizer keeps freed memory aside.
  if (!QUANTD_IS_SANITIZED) {
    EXPECT_LT(peak, kBudget + kBeyondBudget);
    EXPECT_LT(at_end, after_load + 32 * kMiB);
  }
  std::cout << absl::StrFormat(
      "%d calls: %d right, %d unavailable and %d reset\n"
      "memory: %s at the start, a peak of %s, %s after the load and %s at the end\n"
      "after each fifth of the load:%s\nonce idle: %s\n",
      tally.total(), right, refused, reset, FormatBytes(at_start), FormatBytes(peak),
      FormatBytes(after_load), FormatBytes(at_end), stages, FormatBytes(when_idle));
}

TEST(Soak, MemoryStaysBoundedWhileClientsOfferTenTimesTheBudget) {
  std::vector<KnownCall> calls;
  std::vector<std::vector<v1::RunRequest>> messages(kTensors);
  for (int i = 0; i < kTensors; ++i)
    messages[i] = MessagesOf(calls.emplace_back(KnownCall::Make(kRows, i)));
  ExpectBoundedMemory(calls, [&](const auto& channel, int client, size_t k) {
    return client % 2 == 0 ? calls[k].Check(Client(channel))
                           : SendEagerly(channel, calls[k], messages[k]);
  });
}

TEST(Soak, MemoryStaysBoundedUnderLargeModelInferCalls) {
  // The last needs more than the share that it is read with.
  constexpr int64_t kSizes[kTensors] = {kRows, kRows, 4 * kRows, 10 * kRows};
  std::vector<KnownCall> calls;
  std::vector<grpc::ByteBuffer> messages(kTensors);
  for (int i = 0; i < kTensors; ++i)
    messages[i] = ModelInferOf(calls.emplace_back(KnownCall::Make(kSizes[i], i)));
  ExpectBoundedMemory(calls, [&](const auto& channel, int /*client*/, size_t k) {
    return SendWhole(channel, calls[k], messages[k]);
  });
}

}  // namespace
}  // namespace quantd::test
