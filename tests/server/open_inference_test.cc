// The Open Inference Protocol's encodings, refusals and memory. tests/interop has a real client.
#include <deque>
#include <limits>
#include <random>
#include <thread>

#include "grpcpp/create_channel.h"
#include "gtest/gtest.h"
#include "runtime/engine.h"
#include "server/oip/infer_messages.h"
#include "server/server.h"
#include "tests/server/inference_calls.h"
#include "tests/support/scripted_device.h"
#include "tests/support/status_matchers.h"
#include "transport/wire.h"

namespace quantd::test {
namespace {

using enum absl::StatusCode;
using inference::InferTensorContents;
using inference::ModelInferRequest;
using inference::ModelInferResponse;

void Await(const std::function<bool()>& condition) {
  while (!condition()) std::this_thread::yield();
}

template <class Message>
inference::InferParameter& Parameter(Message& message, const std::string& name) {
  return (*message.mutable_parameters())[name];
}

ModelInferRequest Cast(const std::string& datatype, const std::vector<int64_t>& shape,
                       const std::string& dtype) {
  ModelInferRequest request = InferRequestOf("dtype_cast", datatype, shape);
  Parameter(request, "dtype").set_string_param(dtype);
  return request;
}

ModelInferRequest CastBytes(int64_t bytes, const std::string& dtype = "uint8") {
  ModelInferRequest request = Cast("UINT8", {bytes}, dtype);
  request.add_raw_input_contents(std::string(bytes, 1));
  return request;
}

InferTensorContents& Typed(ModelInferRequest& request) {
  request.clear_raw_input_contents();
  return *request.mutable_inputs(0)->mutable_contents();
}

grpc::ByteBuffer BufferOf(const std::string& bytes) {
  const grpc::Slice slice(bytes);
  return {&slice, 1};
}

// A call that goes one step at a time.
class SteppedCall {
 public:
  explicit SteppedCall(const std::shared_ptr<grpc::Channel>& channel)
      : stream_(grpc::GenericStub(channel).PrepareCall(&context_, path_, &queue_)) {
    stream_->StartCall(this);
    Wait();
  }
  ~SteppedCall() { context_.TryCancel(); }

  void Send(const ModelInferRequest& request) {
    stream_->WriteLast(BufferOf(request.SerializeAsString()), {}, this);
    Wait();
  }

  absl::Status Finish() {
    grpc::ByteBuffer reply;
    stream_->Read(&reply, this);
    Wait();
    grpc::Status status;
    stream_->Finish(&status, this);
    Wait();
    return FromGrpc(status);
  }

 private:
  void Wait() {
    void* tag = nullptr;
    bool ok = false;
    queue_.Next(&tag, &ok);
  }

  const std::string path_ = InferencePath("ModelInfer");
  grpc::CompletionQueue queue_;
  grpc::ClientContext context_;
  std::unique_ptr<grpc::GenericClientAsyncReaderWriter> stream_;
};

class OpenInference : public testing::Test {
 protected:
  static constexpr int64_t kBudget = 64 * kMiB;
  static constexpr int64_t kLargestMessage = 40 * kMiB;

  OpenInference() {
    Devices devices;
    device_ = &AddScripted(devices, "cpu");
    auto engine = std::make_unique<Engine>(std::move(devices), EngineOptions{kBudget});
    budget_ = &engine->budget();
    const ServerOptions options = {.listen = {"127.0.0.1:0"},
                                   .grace_period = absl::ZeroDuration(),
                                   .limits = {.max_message_bytes = kLargestMessage},
                                   .clock = [this] { return absl::Seconds(seconds_.load()); }};
    server_ = Server::Start(options, std::move(engine)).value();
    grpc::ChannelArguments arguments;
    arguments.SetMaxReceiveMessageSize(-1);
    // A fixed window, so that a large reply waits for its reader.
    arguments.SetInt(GRPC_ARG_HTTP2_BDP_PROBE, 0);
    channel_ = grpc::CreateCustomChannel(server_->addresses()[0],
                                         grpc::InsecureChannelCredentials(), arguments);
  }

  absl::StatusOr<ModelInferResponse> Infer(const ModelInferRequest& request) const {
    return CallInference(channel_, request);
  }

  void AwaitReserved(int64_t bytes) const {
    Await([&] { return budget_->reserved_bytes() == bytes; });
  }

  // Enough for several pieces of the wider types, with varints of every length.
  template <class T, class Field>
  void ExpectTypedContents(const std::string& datatype, const std::string& dtype,
                           Field* (InferTensorContents::*field)()) {
    std::vector<T> values = {std::numeric_limits<T>::lowest(), std::numeric_limits<T>::max()};
    std::mt19937_64 random(1);
    while (values.size() < 300'000) values.push_back(static_cast<T>(random() >> random() % 64));
    ModelInferRequest request = Cast(datatype, {std::ssize(values)}, dtype);
    (Typed(request).*field)()->Add(values.begin(), values.end());
    const absl::StatusOr<ModelInferResponse> response = Infer(request);
    ASSERT_TRUE(IsOk(response)) << datatype;
    EXPECT_EQ(response->outputs(0).datatype(), datatype);
    EXPECT_TRUE(
        response->raw_output_contents(0) ==
        std::string(reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)))
        << datatype;
  }

  std::atomic<int> seconds_ = 0;
  ScriptedDevice* device_;
  MemoryBudget* budget_;
  std::unique_ptr<Server> server_;
  std::shared_ptr<grpc::Channel> channel_;
};

TEST_F(OpenInference, TakesTypedContents) {
  using Contents = InferTensorContents;
  ExpectTypedContents<int8_t>("INT8", "int8", &Contents::mutable_int_contents);
  ExpectTypedContents<int16_t>("INT16", "int16", &Contents::mutable_int_contents);
  ExpectTypedContents<int32_t>("INT32", "int32", &Contents::mutable_int_contents);
  ExpectTypedContents<int64_t>("INT64", "int64", &Contents::mutable_int64_contents);
  ExpectTypedContents<uint8_t>("UINT8", "uint8", &Contents::mutable_uint_contents);
  ExpectTypedContents<uint16_t>("UINT16", "uint16", &Contents::mutable_uint_contents);
  ExpectTypedContents<uint32_t>("UINT32", "uint32", &Contents::mutable_uint_contents);
  ExpectTypedContents<uint64_t>("UINT64", "uint64", &Contents::mutable_uint64_contents);
  ExpectTypedContents<float>("FP32", "float32", &Contents::mutable_fp32_contents);
  ExpectTypedContents<double>("FP64", "float64", &Contents::mutable_fp64_contents);
  ModelInferRequest request = Cast("BOOL", {2}, "bool");
  for (const bool value : {false, true}) Typed(request).add_bool_contents(value);
  EXPECT_EQ(Infer(request).value().raw_output_contents(0), std::string("\0\1", 2));
}

TEST_F(OpenInference, TakesContentsThatAreNotPacked) {
  ModelInferRequest head = Cast("UINT16", {3}, "uint16");
  const std::string contents = "\x20\x07\x22\x01\x08\x20\x81\x02";  // 7, a packed 8, and 257.
  const std::string x =
      head.inputs(0).SerializeAsString() + FieldPrefix(5, contents.size()) + contents;
  head.clear_inputs();
  const absl::StatusOr<ModelInferResponse> response =
      CallInference(channel_, BufferOf(head.SerializeAsString() + FieldPrefix(5, x.size()) + x));
  EXPECT_EQ(response.value().raw_output_contents(0), std::string("\7\0\x08\0\1\1", 6));
}

TEST_F(OpenInference, AnOutputInItsCarrierCanBeSentBackAsItIs) {
  const std::tuple<std::string, std::string, Shape> cases[] = {
      {"hifloat8", "UINT8", {1, 8}}, {"float8_e4m3fn", "UINT8", {1, 8}},
      {"int4", "UINT8", {1, 4}},     {"float4_e2m1", "UINT8", {1, 4}},
      {"int4x8", "INT32", {1, 1}},   {"complex64", "FP32", {1, 8, 2}},
      {"bfloat16", "BF16", {1, 8}},
  };
  const std::string values = {0, 1, 2, 3, 4, 6, 1, 2};
  for (const auto& [dtype, datatype, shape] : cases) {
    ModelInferRequest request = Cast("INT8", {1, 8}, dtype);
    request.add_raw_input_contents(values);
    const ModelInferResponse response = Infer(request).value();
    const inference::InferTensor& y = response.outputs(0);
    EXPECT_EQ(y.datatype(), datatype);
    EXPECT_EQ(Shape(y.shape().begin(), y.shape().end()), shape);
    EXPECT_EQ(y.parameters().at("dtype").string_param(), dtype);

    *request.mutable_inputs(0) = y;
    request.mutable_inputs(0)->set_name("x");
    request.set_raw_input_contents(0, response.raw_output_contents(0));
    Parameter(request, "dtype").set_string_param("int8");
    EXPECT_EQ(Infer(request).value().raw_output_contents(0), values) << dtype;
  }
}

TEST_F(OpenInference, RefusesWrongRequestsAndKeepsNoMemory) {
  using Edit = void (*)(ModelInferRequest&);
  const std::tuple<absl::StatusCode, std::string, Edit> cases[] = {
      {kNotFound, "dtype_cast", [](ModelInferRequest& r) { r.set_model_name("dtype_cats"); }},
      {kNotFound, "has no version", [](ModelInferRequest& r) { r.set_model_version("2"); }},
      {kInvalidArgument, "is not a datatype",
       [](ModelInferRequest& r) { r.mutable_inputs(0)->set_datatype("BYTES"); }},
      {kInvalidArgument, "cannot be negative",
       [](ModelInferRequest& r) { r.mutable_inputs(0)->set_shape(0, -1); }},
      {kInvalidArgument, "overflows",
       [](ModelInferRequest& r) { r.mutable_inputs(0)->add_shape(INT64_MAX); }},
      {kInvalidArgument, "has 1 bytes, but 2 were sent",
       [](ModelInferRequest& r) { r.set_raw_input_contents(0, "ab"); }},
      {kInvalidArgument, "send one for each",
       [](ModelInferRequest& r) { r.add_raw_input_contents("a"); }},
      {kInvalidArgument, "has 1 elements, but 0 were sent", [](ModelInferRequest& r) { Typed(r); }},
      {kInvalidArgument, "256, which is out of range for UINT8",
       [](ModelInferRequest& r) { Typed(r).add_uint_contents(256); }},
      {kInvalidArgument, "send it in uint_contents",
       [](ModelInferRequest& r) { Typed(r).add_int_contents(1); }},
      {kInvalidArgument, "send it in raw_input_contents",
       [](ModelInferRequest& r) {
         Typed(r).add_fp32_contents(1);
         r.mutable_inputs(0)->set_datatype("FP16");
       }},
      {kInvalidArgument, "one or the other",
       [](ModelInferRequest& r) { r.mutable_inputs(0)->mutable_contents()->add_uint_contents(1); }},
      {kInvalidArgument, "send it as INT32",
       [](ModelInferRequest& r) { Parameter(r, "x.dtype").set_string_param("int4x8"); }},
      {kInvalidArgument, "shared_memory_region",
       [](ModelInferRequest& r) {
         Parameter(*r.mutable_inputs(0), "shared_memory_region").set_string_param("a");
       }},
      {kInvalidArgument, "has no value", [](ModelInferRequest& r) { Parameter(r, "saturate"); }},
      {kInvalidArgument, "is not a string",
       [](ModelInferRequest& r) { Parameter(r, "device").set_int64_param(0); }},
      {kInvalidArgument, "there is no output",
       [](ModelInferRequest& r) { r.add_outputs()->set_name("z"); }},
      {kInvalidArgument, "asked for twice",
       [](ModelInferRequest& r) {
         for (int i = 0; i < 2; ++i) r.add_outputs()->set_name("y");
       }},
      {kInvalidArgument, "beside its tensors",
       [](ModelInferRequest& r) { r.set_id(std::string(kLargestHead, 'a')); }},
      {kInvalidArgument, "more than 65536 fields",
       [](ModelInferRequest& r) {
         for (int i = 0; i < 65536; ++i) r.add_raw_input_contents();
       }},
      {kResourceExhausted, "a message may have at most 40.0 MiB; split the tensor, or call",
       [](ModelInferRequest& r) { r = CastBytes(6 * kMiB, "float64"); }},
      {kResourceExhausted, "budget is 64.0 MiB; split the tensor, or call quantd.v1.Quantd/Run",
       [](ModelInferRequest& r) { r = CastBytes(33 * kMiB); }},
  };
  for (const auto& [code, words, edit] : cases) {
    ModelInferRequest request = CastBytes(1);
    edit(request);
    EXPECT_TRUE(Fails(Infer(request), code, words));
    EXPECT_EQ(budget_->reserved_bytes(), 0) << words;
  }
  EXPECT_TRUE(Fails(CallInference(channel_, BufferOf("\x2a\x7f")), kInvalidArgument, "not valid"));
}

TEST_F(OpenInference, MemoryIsReservedBeforeReadingAndUntilTheReplyIsTaken) {
  device_->script.hold = true;
  SteppedCall call(channel_);
  AwaitReserved(kBudget / 2);
  call.Send(CastBytes(2 * kMiB, "float64"));
  Await([&] { return device_->held() > 0; });
  EXPECT_GT(budget_->reserved_bytes(), 18 * kMiB);
  EXPECT_LT(budget_->reserved_bytes(), kBudget / 2);
  Await([&] {
    device_->ReleaseAll();
    return budget_->reserved_bytes() == 16 * kMiB;
  });
  EXPECT_TRUE(IsOk(Infer(CastBytes(0))));
  AwaitReserved(16 * kMiB);
  EXPECT_TRUE(IsOk(call.Finish()));
  AwaitReserved(0);
}

TEST_F(OpenInference, ABurstOfSmallCallsWaitsButALongQueueIsCutShort) {
  for (const bool time_passes : {false, true}) {
    std::deque<SteppedCall> idle;
    for (int i = 0; i < 2; ++i) idle.emplace_back(channel_);
    AwaitReserved(kBudget);
    std::deque<SteppedCall> burst;
    for (int i = 0; i < 100; ++i) burst.emplace_back(channel_).Send(CastBytes(1));
    Await([&] { return budget_->queue_length() == 100; });
    if (time_passes) {
      ++seconds_;
      Await([&] { return budget_->queue_length() <= 4; });
    }
    idle.clear();
    std::map<absl::StatusCode, int> codes;
    for (SteppedCall& call : burst) ++codes[call.Finish().code()];
    EXPECT_GT(codes[kOk], 0);
    EXPECT_EQ(codes[kOk] + codes[kUnavailable], 100);
    EXPECT_EQ(codes[kUnavailable] > 0, time_passes);
    AwaitReserved(0);
  }
}

TEST_F(OpenInference, TheQueueIsShortWhileLargeCallsAreAbout) {
  ASSERT_TRUE(IsOk(Infer(CastBytes(2 * kMiB))));
  AwaitReserved(0);
  std::deque<SteppedCall> idle;
  for (int i = 0; i < 2 + 4; ++i) idle.emplace_back(channel_);
  Await([&] { return budget_->queue_length() == 4; });
  EXPECT_TRUE(Fails(Infer(CastBytes(1)), kUnavailable, "try again"));
}

TEST_F(OpenInference, OfTwoCallsThatOutgrowTheirSharesOneWaitsAndOneGivesWay) {
  SteppedCall first(channel_);
  SteppedCall second(channel_);
  AwaitReserved(kBudget);
  first.Send(CastBytes(4 * kMiB, "float64"));
  Await([&] { return budget_->queue_length() == 1; });
  second.Send(CastBytes(4 * kMiB, "float64"));
  EXPECT_TRUE(Fails(second.Finish(), kUnavailable, "try again"));
  EXPECT_TRUE(IsOk(first.Finish()));
  AwaitReserved(0);
}

TEST_F(OpenInference, ReadinessDropsBeforeTheServerStops) {
  const auto is_ready = [this] {
    return CallInference<inference::ServerReadyResponse>(channel_, BufferOf(""), "ServerReady")
        .value()
        .ready();
  };
  EXPECT_TRUE(is_ready());
  server_->DropReadiness();
  EXPECT_FALSE(is_ready());
  EXPECT_TRUE(IsOk(CallInference(server_->InProcessChannel(), CastBytes(kMiB))));
}

TEST(InferRequest, SharesRawContentsWithTheMessage) {
  const grpc::Slice slice(CastBytes(kMiB).SerializeAsString());
  const absl::Cord x = oip::DecodeInferRequest({&slice, 1}).value().sources[0].Take(kMiB).value();
  EXPECT_EQ(static_cast<const void*>(x.Chunks().begin()->data()), slice.end() - kMiB);
}

TEST(InferRequest, ADamagedMessageIsRefusedOrReadAsProtobufReadsIt) {
  ModelInferRequest original = InferRequestOf("", "INT32", {2, 3});
  for (const int value : {0, -1, 300, INT32_MAX, INT32_MIN, 5})
    Typed(original).add_int_contents(value);
  std::mt19937 random(1);
  int compared = 0;
  for (int trial = 0; trial < 20'000; ++trial) {
    std::string bytes = original.SerializeAsString();
    for (int i = 0; i <= trial % 3; ++i)
      bytes[random() % bytes.size()] = static_cast<char>(random());
    absl::StatusOr<oip::InferRequest> ours = oip::DecodeInferRequest(BufferOf(bytes));
    if (!ours.ok() || ours->sources.size() != 1) continue;
    const absl::StatusOr<absl::Cord> x = ours->sources[0].Take(kMiB);
    ModelInferRequest theirs;
    if (!x.ok() || !theirs.ParseFromString(bytes)) continue;
    const auto& values = theirs.inputs(0).contents().int_contents();
    ASSERT_EQ(*x, std::string(reinterpret_cast<const char*>(values.data()),
                              values.size() * sizeof(int32_t)));
    ++compared;
  }
  EXPECT_GT(compared, 1000);
}

}  // namespace
}  // namespace quantd::test
