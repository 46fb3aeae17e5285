// The client library, with replicas that are busy, fail part-way or are missing.
#include <sys/wait.h>
#include <unistd.h>

#include "absl/strings/str_join.h"
#include "grpcpp/grpcpp.h"
#include "gtest/gtest.h"
#include "runtime/engine.h"
#include "server/server.h"
#include "tests/server/calls.h"
#include "tests/support/scripted_device.h"
#include "tests/support/status_matchers.h"

namespace quantd::test {
namespace {

using enum absl::StatusCode;

constexpr int64_t kBytes = 64 * kMiB;

// Every byte of its results is its mark, and it fails for good from a given byte on.
struct Replica {
  explicit Replica(char mark, int64_t fails_from = kEndless) {
    Devices devices;
    AddScripted(devices, "cpu").script = {
        .before =
            [this, fails_from](const Launch&, const Slab& slab) {
              if (slab.first_unit == 0) ++calls;
              return slab.first_unit * kSpanElements < fails_from
                         ? absl::OkStatus()
                         : absl::ResourceExhaustedError("no memory");
            },
        .compute =
            [mark](const Launch&, const Slab& slab) {
              std::memset(slab.outputs[0].data(), mark, slab.outputs[0].size());
            }};
    server = Server::Start({.listen = {"127.0.0.1:0"}, .grace_period = absl::ZeroDuration()},
                           std::make_unique<Engine>(std::move(devices)))
                 .value();
  }

  const std::string& address() const { return server->addresses()[0]; }
  std::string by_name() const { return "localhost" + address().substr(address().find(':')); }

  std::atomic<int> calls = 0;
  std::unique_ptr<Server> server;
};

class RetryTest : public testing::Test {
 protected:
  Client Connect(const std::string& addresses) {
    const auto note = [this](absl::Duration wait) { waits_.push_back(wait); };
    return Client::Connect(addresses, {.retry = {.sleep = note}}).value();
  }

  static Call Copy(int64_t bytes) {
    const Tensor x = {{DType::kUint8, {bytes}}, absl::Cord(std::string(bytes, 0))};
    return CallOf({"dtype_cast", {{"x", x}}, {{"dtype", "uint8"}}});
  }

  std::vector<absl::Duration> waits_;
};

TEST_F(RetryTest, ARetryNeverKeepsBytesOfAnEarlierAttempt) {
  const Replica failing('f', kBytes - kMiB);
  const Replica sound('s');
  const Client client = Connect(failing.by_name() + "," + sound.by_name());
  while (failing.calls == 0) {
    const absl::StatusOr<RunResult> result = client.Run(Copy(kBytes));
    ASSERT_TRUE(IsOk(result));
    EXPECT_TRUE(result->outputs.at("y").bytes == std::string(kBytes, 's'));
  }
}

TEST_F(RetryTest, ASinkThatCannotRewindIsRetriedOnlyBeforeItsFirstByte) {
  FunctionSink sink([](int64_t) { return absl::OkStatus(); });
  const Replica late('l', kBytes - kMiB);
  EXPECT_TRUE(Fails(Connect(late.address()).Run(Copy(kBytes), sink), kUnavailable, "no memory"));
  EXPECT_EQ(waits_.size(), 0);
  const Replica early('e', 0);
  EXPECT_TRUE(Fails(Connect(early.address()).Run(Copy(2 * kMiB), sink), kUnavailable, "no memory"));
  EXPECT_EQ(waits_.size(), 8);
}

TEST_F(RetryTest, WaitsGrowToALimitAndEndAtTheDeadline) {
  const Replica failing('f', 0);
  Call call = Copy(1);
  EXPECT_EQ(Connect(failing.address()).Run(call).status().code(), kUnavailable);
  const int most_milliseconds[] = {50, 100, 200, 400, 800, 1600, 2000, 2000};
  ASSERT_EQ(waits_.size(), std::size(most_milliseconds));
  for (size_t i = 0; i < waits_.size(); ++i) {
    EXPECT_LE(waits_[i], absl::Milliseconds(most_milliseconds[i]));
    EXPECT_GE(waits_[i], absl::Milliseconds(most_milliseconds[i] / 2));
  }
  call.timeout = absl::Minutes(1);
  const RetryOptions slow = {.first_backoff = absl::Hours(1), .sleep = [](auto) { FAIL(); }};
  EXPECT_EQ(Client::Connect(failing.address(), {.retry = slow})->Run(call).status().code(),
            kUnavailable);
}

TEST_F(RetryTest, NeitherAFinalAnswerNorTheCallersOwnErrorIsRetried) {
  const Replica sound('s');
  const Client client = Connect(sound.address());
  Call call = Copy(2 * kMiB);
  FunctionSink sink([](int64_t) { return absl::UnavailableError("the disk is away"); });
  EXPECT_TRUE(Fails(client.Run(call, sink), kUnavailable, "the disk is away"));
  call.inputs[0].read = [](int64_t, int64_t) { return absl::UnavailableError("the file is away"); };
  EXPECT_TRUE(Fails(client.Run(call), kUnavailable, "the file is away"));
  call = {"dynamic_quant", {{"x", {DType::kFloat32, {kEndless}}, call.inputs[0].read}}};
  EXPECT_TRUE(Fails(client.Run(call), kResourceExhausted, "budget"));
  EXPECT_EQ(waits_.size(), 0);
}

TEST_F(RetryTest, CallsSpreadOverAListAndPassOverAMissingReplica) {
  for (const bool by_name : {false, true}) {
    Replica replicas[] = {Replica('a'), Replica('b'), Replica('c')};
    std::vector<std::string> list;
    for (const Replica& one : replicas) list.push_back(by_name ? one.by_name() : one.address());
    replicas[1].server.reset();
    const Client client = Connect(absl::StrJoin(list, ", "));
    for (int i = 0; i < 200; ++i) ASSERT_TRUE(IsOk(client.Run(Copy(1))));
    EXPECT_GT(replicas[0].calls, 20);
    EXPECT_GT(replicas[2].calls, 20);
  }
  EXPECT_TRUE(Fails(Client("127.0.0.1:1,").ListOps(), kInvalidArgument, "lacks an address"));
}

TEST_F(RetryTest, WithNoRetriesACallStillFindsTheReplicaThatIsUp) {
  for (const bool by_name : {false, true}) {
    Replica replicas[] = {Replica('a'), Replica('b'), Replica('f', 0)};
    std::vector<std::string> list;
    for (const Replica& one : replicas) list.push_back(by_name ? one.by_name() : one.address());
    replicas[0].server.reset();
    const Client client =
        Client::Connect(absl::StrJoin(list, ","), {.retry = {.max_retries = 0}}).value();
    for (int i = 0; i < 20; ++i) EXPECT_TRUE(IsOk(client.Run(Copy(1)))) << by_name;
  }
}

// Ends each call with a bare code, as gRPC's transport does when it resets a stream.
class ResettingService final : public grpc::CallbackGenericService {
 public:
  std::atomic<grpc::StatusCode> code;

 private:
  struct Reactor final : grpc::ServerGenericBidiReactor {
    void OnDone() override { delete this; }
  };

  grpc::ServerGenericBidiReactor* CreateReactor(grpc::GenericCallbackServerContext*) override {
    auto* const reactor = new Reactor;
    reactor->Finish({code, "Received RST_STREAM"});
    return reactor;
  }
};

TEST_F(RetryTest, AResetIsRetriedAndThenReportedAsUnavailable) {
  ResettingService service;
  int port = 0;
  const auto server = grpc::ServerBuilder()
                          .AddListeningPort("127.0.0.1:0", grpc::InsecureServerCredentials(), &port)
                          .RegisterCallbackGenericService(&service)
                          .BuildAndStart();
  const Client client = Connect(absl::StrCat("127.0.0.1:", port));
  for (const grpc::StatusCode code : {grpc::INTERNAL, grpc::RESOURCE_EXHAUSTED, grpc::CANCELLED}) {
    service.code = code;
    waits_.clear();
    EXPECT_TRUE(Fails(client.Run(Copy(1)), kUnavailable, "RST_STREAM"));
    EXPECT_TRUE(Fails(client.ListOps(), kUnavailable, "RST_STREAM"));
    EXPECT_EQ(waits_.size(), 16);
  }
}

TEST_F(RetryTest, AForkedChildIsRefusedAndItsParentCarriesOn) {
  const Replica sound('s');
  std::optional<Client> client = Connect(sound.address());
  const Call call = Copy(1);
  ASSERT_TRUE(IsOk(client->Run(call)));
  // A sanitizer's allocator is not safe across a fork while other threads use it.
  absl::SleepFor(absl::Milliseconds(100));
  const pid_t child = fork();
  if (child == 0) {
    alarm(20);
    const bool is_refused = Fails(client->Run(call), kFailedPrecondition, "forked") &&
                            Fails(Client(sound.address()).Run(call), kFailedPrecondition, "forked");
    client.reset();
    _exit(is_refused ? 0 : 1);
  }
  int status = 0;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  EXPECT_TRUE(IsOk(client->Run(call)));
  EXPECT_EQ(waits_.size(), 0);
}

}  // namespace
}  // namespace quantd::test
