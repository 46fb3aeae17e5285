// A real server, over each transport: through the client library, and through a generated stub.
#include "server/server.h"

#include <malloc.h>
#include <unistd.h>

#include <ctime>
#include <thread>

#include "client/cpp/client.h"
#include "grpcpp/grpcpp.h"
#include "gtest/gtest.h"
#include "quantd/v1/quantd.grpc.pb.h"
#include "runtime/engine.h"
#include "tests/conformance/calibration_cases.h"
#include "tests/conformance/cases.h"
#include "tests/conformance/compare.h"
#include "tests/server/calls.h"
#include "tests/support/scripted_device.h"
#include "tests/support/status_matchers.h"
#include "transport/convert.h"

namespace quantd::test {
namespace {

using enum absl::StatusCode;

class ServerTest : public testing::TestWithParam<std::string> {
 protected:
  ServerTest() {
    Devices devices;
    devices.push_back(MakeCpuDevice(2));
    auto engine =
        std::make_unique<Engine>(std::move(devices), EngineOptions{.memory_budget = 256 * kMiB});
    engine_ = engine.get();
    ServerOptions options = {.grace_period = absl::ZeroDuration()};
    if (GetParam() == "tcp") options.listen = {"127.0.0.1:0"};
    if (GetParam() == "unix")
      options.listen = {absl::StrCat("unix:", testing::TempDir(), "quantd-", getpid())};
    server_ = Server::Start(options, std::move(engine)).value();
    channel_ = options.listen.empty() ? server_->InProcessChannel()
                                      : grpc::CreateChannel(server_->addresses()[0],
                                                            grpc::InsecureChannelCredentials());
  }

  // Whatever a test did, the server lets go of it and carries on.
  void TearDown() override {
    if (server_ == nullptr) return;
    while (engine_->budget().reserved_bytes() > 0) std::this_thread::yield();
    EXPECT_TRUE(IsOk(Exchange({WithChunk(Copying(2), "ok")})));
  }

  Client client() const { return Client(channel_); }
  std::unique_ptr<Stream> Open(grpc::ClientContext& context) const {
    return v1::Quantd::NewStub(channel_)->Run(&context);
  }

  // Writes while it reads, as any client must.
  absl::StatusOr<std::vector<v1::RunResponse>> Exchange(
      const std::vector<v1::RunRequest>& requests) const {
    grpc::ClientContext context;
    const std::unique_ptr<Stream> stream = Open(context);
    std::thread writer([&] {
      for (const v1::RunRequest& request : requests) stream->Write(request);
      stream->WritesDone();
    });
    std::vector<v1::RunResponse> responses;
    for (v1::RunResponse response; stream->Read(&response);) responses.push_back(response);
    writer.join();
    if (const grpc::Status status = stream->Finish(); !status.ok()) return FromGrpc(status);
    return responses;
  }

  Engine* engine_;
  std::unique_ptr<Server> server_;
  std::shared_ptr<grpc::Channel> channel_;
};

INSTANTIATE_TEST_SUITE_P(, ServerTest, testing::Values("tcp", "unix", "in_process"),
                         [](const auto& info) { return info.param; });

TEST_P(ServerTest, EveryOperatorGivesTheEnginesBytesToConcurrentCallers) {
  std::vector<std::jthread> callers;
  for (const auto& make : std::vector<std::function<Calls()>>{
           LargeTensors, EmptyAndScalarTensors, CalibrationCalls, [] { return RandomCalls(5); }}) {
    callers.emplace_back([this, make] {
      for (const OpCall& call : make()) {
        const absl::StatusOr<RunResult> result = client().Run(CallOf(call));
        ASSERT_TRUE(IsOk(result)) << Describe(call);
        EXPECT_TRUE(IsOk(MatchBytes(call, RunOp(*engine_, call).value(), result->outputs)));
        const std::vector<NamedSpec> inferred = client().Infer(CallOf(call)).value();
        EXPECT_EQ(inferred.size(), result->outputs.size());
        for (const auto& [name, spec] : inferred) EXPECT_EQ(spec, result->outputs.at(name).spec);
      }
    });
  }
}

TEST_P(ServerTest, NoReplyDependsOnWhatMemoryHeldBefore) {
  const auto run = [this](const OpCall& call, int residue) {
    mallopt(M_PERTURB, residue);
    const absl::StatusOr<RunResult> result = client().Run(CallOf(call));
    mallopt(M_PERTURB, 0);
    return result.value().outputs;
  };
  // Each of these has padding, skipped tokens or a tail.
  for (const Calls& calls : {QuantizeNz(), MxQuantTails(), FlatQuantGroupLists()}) {
    for (const OpCall& call : calls)
      EXPECT_TRUE(IsOk(MatchBytes(call, run(call, 0x11), run(call, 0xEE))));
  }
}

TEST_P(ServerTest, AMessageMarkedLastNeedsNoHalfClose) {
  for (const std::string data : {"abc", "ab"}) {
    grpc::ClientContext context;
    const std::unique_ptr<Stream> stream = Open(context);
    v1::RunRequest request = WithChunk(Copying(3), data);
    request.set_last(true);
    stream->Write(request);
    for (v1::RunResponse response; stream->Read(&response);) {
    }
    EXPECT_EQ(stream->Finish().ok(), data.size() == 3);
  }
}

TEST_P(ServerTest, RefusesLargeParameters) {
  int64_t bytes_read = 0;
  Call call = EndlessCall(bytes_read);
  call.attributes["dtype"] = std::string(kMiB, 'x');
  EXPECT_TRUE(Fails(client().Run(call), kInvalidArgument, "64.0 KiB"));
  EXPECT_TRUE(Fails(client().Infer(call), kInvalidArgument, "64.0 KiB"));
}

TEST_P(ServerTest, ASmallCallIsOneMessageEachWay) {
  const std::vector<v1::RunResponse> responses = Exchange({WithChunk(Copying(3), "abc")}).value();
  ASSERT_EQ(responses.size(), 1);
  EXPECT_EQ(FromProto(responses[0].plan().outputs()).value(),
            std::vector({NamedSpec{"y", {DType::kUint8, {3}}}}));
  EXPECT_EQ(responses[0].chunks(0).data(), "abc");
  EXPECT_EQ(responses[0].summary().devices(0), "cpu");
  EXPECT_GT(responses[0].summary().seconds(), 0);
}

TEST_P(ServerTest, AStockClientWithDefaultLimitsGetsBackAChunkOfAnySize) {
  std::string data(20 * kMiB + 1, 0);
  for (size_t i = 0; i < data.size(); i += 4093) data[i] = static_cast<char>(i);
  const auto responses = Exchange(
      {Copying(std::ssize(data) + 1), WithChunk({}, ""), WithChunk({}, data), WithChunk({}, "!")});
  ASSERT_TRUE(IsOk(responses));
  std::string returned;
  for (const v1::RunResponse& response : *responses) {
    for (const v1::Chunk& chunk : response.chunks()) returned += chunk.data();
  }
  EXPECT_TRUE(returned == data + "!");
}

TEST_P(ServerTest, ResultsComeWhileTheInputIsStillOpen) {
  grpc::ClientContext context;
  const std::unique_ptr<Stream> stream = Open(context);
  v1::RunResponse response;
  ASSERT_TRUE(stream->Write(Copying(kEndless)) && stream->Read(&response));
  EXPECT_EQ(response.plan().sliced_inputs(0), "x");
  for (const char c : {'a', 'b'}) {
    ASSERT_TRUE(stream->Write(WithChunk({}, std::string(kSpanElements, c))) &&
                stream->Read(&response));
    EXPECT_EQ(response.chunks(0).data(), std::string(kSpanElements, c));
  }
  context.TryCancel();
}

TEST_P(ServerTest, RefusesABadStreamWithItsReason) {
  v1::RunRequest bad_dtype = Copying(1);
  bad_dtype.mutable_call()->mutable_inputs(0)->set_dtype("flaot32");
  v1::RunRequest no_value = Copying(1);
  (*no_value.mutable_call()->mutable_attributes())["saturate"];
  v1::RunRequest no_payload = Copying(1);
  no_payload.add_chunks()->set_tensor("x");
  const std::string large(8 * kMiB, 'x');
  const std::pair<std::vector<v1::RunRequest>, std::string> cases[] = {
      {{}, "the stream has no message"},
      {{WithChunk({}, "a")}, "the first message has no call"},
      {{Copying(1), Copying(1)}, "a later message has a call"},
      {{bad_dtype}, "the dtype of 'x': 'flaot32' is not a dtype; did you mean 'float32'?"},
      {{no_value}, "the attribute 'saturate': it has no value"},
      {{no_payload}, "a chunk of 'x' has no payload"},
      {{Copying(INT64_MAX)}, "whose size overflows"},
      {{WithChunk(Copying(3), "ab")}, "which has 3 bytes, but only 2 were sent"},
      {{WithChunk(Copying(3), "abcd")}, "which has 3 bytes, but at least 4 were sent"},
      {{WithChunk(Copying(3), "abc"), WithChunk({}, "d")}, "but at least 4 were sent"},
      {{Copying(8 * kMiB), WithChunk({}, large), WithChunk({}, large)},
       "but at least 16777216 were sent"},
      {{WithChunk(Copying(3), "abc", "\x1b[2J")}, "a chunk is for '\\x1b[2J'"},
  };
  for (const auto& [requests, words] : cases)
    EXPECT_TRUE(Fails(Exchange(requests), kInvalidArgument, words));
}

TEST_P(ServerTest, TheClientGetsEachCodeWithItsMessage) {
  int64_t bytes_read = 0;
  Call call = EndlessCall(bytes_read);
  call.device = "cuda";
  EXPECT_TRUE(Fails(client().Run(call), kFailedPrecondition, "this server has no such device"));
  EXPECT_TRUE(Fails(client().Infer(call), kFailedPrecondition, "this server has no such device"));
  call = {"dynamic_quant", {{"x", {DType::kFloat32, {kEndless}}, call.inputs[0].read}}};
  EXPECT_TRUE(Fails(client().Run(call), kResourceExhausted, "the server's budget is 256.0 MiB"));
  call.op = "dynamic_qaunt";
  EXPECT_TRUE(Fails(client().Run(call), kNotFound, "did you mean 'dynamic_quant'?"));
  call.op = "\xFF";
  EXPECT_TRUE(Fails(client().Run(call), kNotFound, "there is no operator '\\xff'"));
  EXPECT_EQ(bytes_read, 0);
}

TEST_P(ServerTest, InputNeverRunsFarAheadOfResults) {
  int64_t bytes_read = 0;
  int64_t furthest_ahead = 0;
  FunctionSink sink([&](int64_t end) {
    furthest_ahead = std::max(furthest_ahead, bytes_read - end);
    return end < 512 * kMiB ? absl::OkStatus() : absl::AbortedError("the disk is full");
  });
  EXPECT_TRUE(Fails(client().Run(EndlessCall(bytes_read), sink), kAborted, "the disk is full"));
  EXPECT_LT(furthest_ahead, 96 * kMiB);
}

TEST_P(ServerTest, TheClientInterleavesScalesThatWouldNotFitTheBudget) {
  const TensorSpec scales = {DType::kFloat32, {80 * kMiB / 1024, 1024}};
  const auto zeros = [](int64_t, int64_t size) { return absl::Cord(std::string(size, 0)); };
  const Call call = {"dequantize",
                     {{"scales", scales, zeros}, {"x", {DType::kInt8, scales.shape}, zeros}},
                     {{"col_block_size", int64_t{1}}, {"dtype", "bfloat16"}}};
  FunctionSink sink([](int64_t) { return absl::OkStatus(); });
  EXPECT_TRUE(IsOk(client().Run(call, sink)));
}

TEST_P(ServerTest, ACallerMayVanishOrRunOutOfTimeMidStream) {
  for (int chunks = 0; chunks < 4; ++chunks) {
    grpc::ClientContext context;
    const std::unique_ptr<Stream> stream = Open(context);
    v1::RunResponse plan;
    ASSERT_TRUE(stream->Write(Copying(kEndless)) && stream->Read(&plan));
    for (int i = 0; i < chunks; ++i) stream->Write(WithChunk({}, std::string(kMiB, 'x')));
    context.TryCancel();
    EXPECT_EQ(stream->Finish().error_code(), grpc::CANCELLED);
  }
  int64_t bytes_read = 0;
  Call call = EndlessCall(bytes_read);
  call.timeout = absl::Milliseconds(30);
  FunctionSink sink([](int64_t) { return absl::OkStatus(); });
  EXPECT_EQ(client().Run(call, sink).status().code(), kDeadlineExceeded);
}

TEST_P(ServerTest, AReadersFailureEndsTheCall) {
  Call call = {"dtype_cast", {{"x", {DType::kUint8, {8 * kMiB}}}}, {{"dtype", "int8"}}};
  EXPECT_TRUE(Fails(client().Run(call), kInvalidArgument, "has no reader"));
  call.inputs[0].read = [](int64_t offset, int64_t size) -> absl::StatusOr<absl::Cord> {
    if (offset > 2 * kMiB) return absl::DataLossError("the file is cut");
    return absl::Cord(std::string(size, 0));
  };
  EXPECT_TRUE(Fails(client().Run(call), kDataLoss, "the file is cut"));
  call.inputs[0].read = [](int64_t, int64_t) { return absl::Cord("a"); };
  EXPECT_TRUE(Fails(client().Run(call), kInvalidArgument, "the reader of 'x' gave 1 bytes"));
  call.inputs[0] = Input::FromTensor("x", {{DType::kUint8, {2}}, absl::Cord("abc")});
  EXPECT_TRUE(
      Fails(client().Run(call), kInvalidArgument, "which has 2 bytes, but the tensor holds 3"));
}

TEST_P(ServerTest, StoppingEndsARunningCallWithAnError) {
  int64_t bytes_read = 0;
  std::jthread stopper;
  FunctionSink sink([&](int64_t) {
    if (!stopper.joinable()) stopper = std::jthread([this] { server_.reset(); });
    return absl::OkStatus();
  });
  const absl::Status status = client().Run(EndlessCall(bytes_read), sink).status();
  EXPECT_TRUE(absl::IsUnavailable(status) || absl::IsCancelled(status)) << status;
}

TEST_P(ServerTest, ListsOperatorsAndDevices) {
  const std::vector<v1::OpSchema> ops = client().ListOps().value();
  ASSERT_EQ(ops.size(), 15);
  const auto quantize = std::ranges::find(ops, "quantize", &v1::OpSchema::name);
  ASSERT_NE(quantize, ops.end());
  EXPECT_TRUE(quantize->inputs(2).optional());
  EXPECT_TRUE(quantize->attributes(0).required());
  EXPECT_EQ(quantize->attributes(0).choices(0), "int8");
  EXPECT_TRUE(quantize->attributes(2).default_value().bool_value());
  const std::vector<v1::DeviceStatus> devices = client().ListDevices().value();
  ASSERT_EQ(devices.size(), 1);
  EXPECT_EQ(devices[0].kind(), "cpu");
  EXPECT_EQ(devices[0].state(), v1::DeviceStatus::STATE_READY);
}

TEST(Server, SelfTestReportsAndWithdrawsAWrongDevice) {
  Devices devices;
  ScriptedDevice& npu = AddScripted(devices, "npu:0");
  npu.script.claim = [](const Launch& launch) {
    return launch.computation.If<PackScales>() != nullptr ? absl::OkStatus()
                                                          : absl::UnimplementedError("no");
  };
  npu.script.after = [](const Launch& launch, const Slab& slab) {
    slab.outputs[0].data()[2] ^= launch.computation.As<PackScales>().round_scale ? 1 : 0;
  };
  const auto server = Server::Start({}, std::make_unique<Engine>(std::move(devices))).value();
  const Client client(server->InProcessChannel());
  const v1::DeviceSelfTest test = client.SelfTest().value().at(0);
  ASSERT_EQ(test.findings_size(), 2);
  EXPECT_EQ(test.findings(0).failure(), "");
  EXPECT_TRUE(test.findings(1).failure().starts_with("element 0 of y is"))
      << test.findings(1).failure();
  EXPECT_TRUE(
      client.ListDevices()->at(0).problems(0).starts_with("withdrawn from 'pack scales, rounded'"));
}

TEST(Server, StopsASolveWhoseCallerHasGone) {
  Devices devices;
  devices.push_back(MakeCpuDevice(1));
  auto engine = std::make_unique<Engine>(std::move(devices), EngineOptions{512 * kMiB});
  const MemoryBudget& budget = engine->budget();
  const auto server = Server::Start({}, std::move(engine)).value();
  Call call = CallOf(EndlessSolve());
  call.timeout = absl::Seconds(1);
  const std::clock_t start = std::clock();
  EXPECT_EQ(Client(server->InProcessChannel()).Run(call).status().code(), kDeadlineExceeded);
  while (budget.reserved_bytes() > 0) std::this_thread::sleep_for(std::chrono::milliseconds(1));
  EXPECT_LT(std::clock() - start, kEndlessSolveCpuSeconds * CLOCKS_PER_SEC / 2);
}

TEST(Server, SaysWhyItCannotStart) {
  EXPECT_TRUE(Fails(Server::Start({.devices = {"cpuu"}}), kInvalidArgument, "did you mean 'cpu'?"));
  for (const char* address : {"127.0.0.1", ":50051", "127.0.0.1:99999"}) {
    EXPECT_TRUE(Fails(Server::Start({{address}, {"cpu"}}), kInvalidArgument, "give HOST:PORT"));
  }
  const auto first = Server::Start({{"127.0.0.1:0"}, {"cpu"}}).value();
  EXPECT_TRUE(Fails(Server::Start({first->addresses(), {"cpu"}}), kUnavailable,
                    "cannot listen on " + first->addresses()[0]));
}

TEST(Client, NamesTheAddressThatItCannotReach) {
  const std::string address = absl::StrCat("unix:", testing::TempDir(), "no-quantd-here");
  EXPECT_TRUE(Fails(Client::Connect(address, {.retry = {.max_retries = 0}})->ListOps(),
                    kUnavailable, "cannot reach quantd at '" + address));
}

}  // namespace
}  // namespace quantd::test
