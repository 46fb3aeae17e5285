// A server under load and with slow callers, on a clock that the tests move, and what it shows.
#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <future>
#include <thread>

#include "grpcpp/create_channel.h"
#include "gtest/gtest.h"
#include "runtime/engine.h"
#include "server/server.h"
#include "tests/server/calls.h"
#include "tests/support/scripted_device.h"
#include "tests/support/status_matchers.h"
#include "transport/address.h"

namespace quantd::test {
namespace {

using enum absl::StatusCode;

void Await(const std::function<bool()>& condition) {
  while (!condition()) std::this_thread::yield();
}

std::string HttpGet(const std::string& loopback_address, const std::string& path) {
  const int connection = socket(AF_INET, SOCK_STREAM, 0);
  const sockaddr_in to = {
      AF_INET, htons(ParseHostPort(loopback_address)->port), {htonl(INADDR_LOOPBACK)}};
  EXPECT_EQ(connect(connection, reinterpret_cast<const sockaddr*>(&to), sizeof(to)), 0);
  const std::string request = "GET " + path + " HTTP/1.0\r\n\r\n";
  EXPECT_EQ(write(connection, request.data(), request.size()), request.size());
  std::string reply;
  char bytes[4096];
  for (ssize_t size = 0; (size = read(connection, bytes, sizeof(bytes))) > 0;)
    reply.append(bytes, size);
  close(connection);
  return reply;
}

class LimitsTest : public testing::Test {
 protected:
  static constexpr int64_t kBudget = 64 * kMiB;

  void Start(ServerOptions options = {}) {
    Devices devices;
    device_ = &AddScripted(devices, "cpu");
    auto engine = std::make_unique<Engine>(
        std::move(devices),
        EngineOptions{.memory_budget = kBudget, .pool = {.probe_delay = std::chrono::hours(1)}});
    budget_ = &engine->budget();
    pool_ = &engine->pool();
    options.listen = {"127.0.0.1:0"};
    options.grace_period = absl::ZeroDuration();
    options.clock = [this] {
      ++clock_readings_;
      return absl::Seconds(seconds_.load());
    };
    server_ = Server::Start(options, std::move(engine)).value();
    channel_ = grpc::CreateChannel(server_->addresses()[0], grpc::InsecureChannelCredentials());
  }

  // Moves the clock of a server that has one idle call, and waits until the call has seen it.
  void Pass(int seconds) {
    seconds_ += seconds;
    const int readings = clock_readings_;
    Await([&] { return clock_readings_ > readings; });
  }

  // A call that has been admitted, and has sent no bytes.
  std::unique_ptr<Stream> Admitted(grpc::ClientContext& context) const {
    std::unique_ptr<Stream> stream = v1::Quantd::NewStub(channel_)->Run(&context);
    v1::RunResponse plan;
    EXPECT_TRUE(stream->Write(Copying(kEndless)) && stream->Read(&plan));
    return stream;
  }

  static absl::Status Drain(Stream& stream) {
    for (v1::RunResponse response; stream.Read(&response);) {
    }
    return FromGrpc(stream.Finish());
  }

  std::future<absl::Status> SmallCall() const {
    return std::async(std::launch::async, [client = Client(channel_)] {
      const Tensor x = {{DType::kUint8, {3}}, absl::Cord("abc")};
      const auto result = client.Run(CallOf({"dtype_cast", {{"x", x}}, {{"dtype", "uint8"}}}));
      EXPECT_TRUE(!result.ok() || result->outputs.at("y").bytes == "abc");
      return result.status();
    });
  }

  std::atomic<int> seconds_ = 0;
  std::atomic<int> clock_readings_ = 0;
  ScriptedDevice* device_ = nullptr;
  MemoryBudget* budget_ = nullptr;
  DevicePool* pool_ = nullptr;
  std::unique_ptr<Server> server_;
  std::shared_ptr<grpc::Channel> channel_;
};

TEST_F(LimitsTest, ACallWaitsForMemoryButNotForLong) {
  Start();
  Reservation others(*budget_);
  ASSERT_TRUE(IsOk(others.Resize(kBudget)));
  std::future<absl::Status> call = SmallCall();
  Await([&] { return budget_->queue_length() == 1; });
  while (budget_->queue_length() == 1) Pass(1);
  EXPECT_TRUE(Fails(call.get(), kUnavailable, "held the server's memory budget for 2s"));

  call = SmallCall();
  Await([&] { return budget_->queue_length() == 1; });
  ASSERT_TRUE(IsOk(others.Resize(0)));
  EXPECT_TRUE(IsOk(call.get()));
}

TEST_F(LimitsTest, ACancelledCallLeavesTheQueue) {
  Start();
  Reservation others(*budget_);
  ASSERT_TRUE(IsOk(others.Resize(kBudget)));
  grpc::ClientContext context;
  const auto stream = v1::Quantd::NewStub(channel_)->Run(&context);
  stream->Write(Copying(kEndless));
  Await([&] { return budget_->queue_length() == 1; });
  context.TryCancel();
  Await([&] { return budget_->queue_length() == 0; });
  EXPECT_EQ(Drain(*stream).code(), kCancelled);
}

TEST_F(LimitsTest, CallsPastTheLimitAreRefusedButHealthIsNot) {
  Start({.limits = {.max_calls = 1}});
  grpc::ClientContext context;
  const auto stream = Admitted(context);
  EXPECT_TRUE(Fails(SmallCall().get(), kUnavailable, "limit of 1 open calls"));
  EXPECT_TRUE(Fails(Client(channel_).ListOps(), kUnavailable, "limit of 1 open calls"));
  EXPECT_TRUE(IsOk(Client(channel_).CheckHealth()));
  context.TryCancel();
  Await([&] { return SmallCall().get().ok(); });
}

TEST_F(LimitsTest, ReadinessFollowsTheDevices) {
  Start({.health_listen = "127.0.0.1:0"});
  const Client probe = Client::Connect(server_->health_address(), {.retry = {0}}).value();
  device_->script.before = [](const Launch&, const Slab&) { return absl::InternalError("broken"); };
  EXPECT_TRUE(Fails(SmallCall().get(), kUnavailable, "broken"));
  for (const Client& client : {Client(channel_), probe}) {
    EXPECT_TRUE(Fails(client.CheckHealth(), kUnavailable, "no working device"));
    EXPECT_TRUE(IsOk(client.CheckHealth("liveness")));
  }
  pool_->Probe();
  EXPECT_TRUE(IsOk(probe.CheckHealth()));
}

TEST_F(LimitsTest, ACrawlingCallerLosesItsMemory) {
  Start();
  grpc::ClientContext context;
  const auto stream = Admitted(context);
  v1::RunResponse response;
  for (int turn = 0; turn < 2; ++turn) {
    Pass(14);
    ASSERT_TRUE(stream->Write(WithChunk({}, std::string(kSpanElements, 'x'))) &&
                stream->Read(&response));
  }
  seconds_ += 3;
  EXPECT_TRUE(Fails(Drain(*stream), kDeadlineExceeded, "sent nothing for 30s, or stayed below"));
  EXPECT_EQ(budget_->reserved_bytes(), 0);
}

TEST_F(LimitsTest, ASlowDeviceIsNotHeldAgainstTheCaller) {
  Start();
  device_->script.hold = true;
  std::future<absl::Status> call = SmallCall();
  Await([&] { return device_->held() == 1; });
  Pass(1000);
  Pass(1000);
  device_->ReleaseAll();
  EXPECT_TRUE(IsOk(call.get()));
}

TEST_F(LimitsTest, ACallerThatWritesWithoutReadingIsToldSo) {
  Start();
  grpc::ClientContext context;
  const auto stream = Admitted(context);
  std::atomic<int> written = 0;
  std::jthread writer([&] {
    const v1::RunRequest chunk = WithChunk({}, std::string(kMiB, 'x'));
    while (written < 200 && stream->Write(chunk)) ++written;
    stream->WritesDone();
  });
  // With the writer stuck, only the timer reads the clock.
  for (int before = -1; std::exchange(before, written) != written;) {
    for (int tick = 0; tick < 3; ++tick) Pass(0);
  }
  while (budget_->reserved_bytes() > 0) Pass(10);
  writer.join();
  EXPECT_TRUE(Fails(Drain(*stream), kDeadlineExceeded, "read while you write"));
}

TEST_F(LimitsTest, ACallerThatNeverReadsLosesItsPlaceToo) {
  Start({.limits = {.max_calls = 1}});
  grpc::ClientContext context;
  const auto stream = Admitted(context);
  std::jthread writer([&] {
    const v1::RunRequest chunk = WithChunk({}, std::string(kMiB, 'x'));
    for (int i = 0; i < 100 && stream->Write(chunk);) ++i;
  });
  while (!Client(channel_).ListDevices().ok()) ++seconds_;
  EXPECT_EQ(budget_->reserved_bytes(), 0);
}

TEST_F(LimitsTest, MetricsCountCallsUnderTheServersOwnNames) {
  Start({.metrics_listen = "127.0.0.1:0"});
  ASSERT_TRUE(IsOk(SmallCall().get()));
  ASSERT_FALSE(Client(channel_).Run({"forged\"} 1\n"}).ok());
  ASSERT_FALSE(Client(channel_).Run({.op = "dtype_cast", .device = "forged"}).ok());
  std::string page;
  const auto shows = [&page](const char* line) { return absl::StrContains(page, line); };
  Await([&] {
    page = HttpGet(server_->metrics_address(), "/metrics");
    return shows("\nquantd_requests_in_flight 0\n");
  });
  page = HttpGet(server_->metrics_address(), "/metrics");
  for (const char* line : {
           R"(quantd_requests_total{code="OK",method="Run",op="dtype_cast"} 1)",
           R"(quantd_requests_total{code="NOT_FOUND",method="Run",op=""} 1)",
           R"(quantd_request_duration_seconds_count{device="cpu",op="dtype_cast"} 1)",
           R"(quantd_received_bytes_total{op="dtype_cast"})",
           R"(quantd_device_up{device="cpu"} 1)",
           R"(quantd_device_slabs_total{device="cpu"} 1)",
           "quantd_memory_budget_bytes 67108864",
           "quantd_memory_reserved_bytes 0",
       }) {
    EXPECT_TRUE(shows(line)) << line << " is not in\n" << page;
  }
  EXPECT_FALSE(shows("forged"));
}

}  // namespace
}  // namespace quantd::test
