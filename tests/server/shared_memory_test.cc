#include <fcntl.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include <cstring>
#include <filesystem>
#include <thread>

#include "absl/time/clock.h"
#include "client/cpp/region_pool.h"
#include "device/cpu/cpu_device.h"
#include "grpcpp/grpcpp.h"
#include "gtest/gtest.h"
#include "runtime/engine.h"
#include "server/server.h"
#include "tests/conformance/cases.h"
#include "tests/conformance/compare.h"
#include "tests/server/calls.h"
#include "tests/support/status_matchers.h"
#include "transport/address.h"

namespace quantd::test {
namespace {

using enum absl::StatusCode;

class SharedMemoryTest : public testing::Test {
 protected:
  static constexpr int64_t kBudget = 512 * kMiB;

  SharedMemoryTest() { Restart(); }

  void Restart() {
    server_.reset();
    Devices devices;
    devices.push_back(MakeCpuDevice(2));
    auto engine =
        std::make_unique<Engine>(std::move(devices), EngineOptions{.memory_budget = kBudget});
    engine_ = engine.get();
    server_ = Server::Start({.listen = {address_}, .grace_period = absl::ZeroDuration()},
                            std::move(engine))
                  .value();
  }

  void AwaitReserved(int64_t bytes) const {
    const absl::Time deadline = absl::Now() + absl::Minutes(1);
    while (engine_->budget().reserved_bytes() != bytes && absl::Now() < deadline)
      std::this_thread::yield();
    EXPECT_EQ(engine_->budget().reserved_bytes(), bytes);
  }

  // Returns the server's answer to a descriptor.
  std::string Offer(const Descriptor& memory) const {
    const sockaddr_un companion = CompanionOf(address_).value();
    const Descriptor connection(socket(AF_UNIX, SOCK_SEQPACKET, 0));
    EXPECT_EQ(
        connect(connection.get(), reinterpret_cast<const sockaddr*>(&companion), sizeof(companion)),
        0);
    EXPECT_TRUE(IsOk(SendDescriptor(connection, memory)));
    std::string answer(kKiB, 0);
    answer.resize(std::max<ssize_t>(recv(connection.get(), answer.data(), answer.size(), 0), 0));
    return answer;
  }

  // Copies `from` to `to` in one message, and returns the chunks of the result.
  absl::StatusOr<std::vector<v1::Chunk>> Copy(int64_t size, const SharedRange& from,
                                              const SharedRange& to) const {
    return Exchange(Copying(size), from, to);
  }

  absl::StatusOr<std::vector<v1::Chunk>> Exchange(const v1::RunRequest& call,
                                                  const SharedRange& from,
                                                  const SharedRange& to) const {
    v1::RunRequest request = WithChunk(call, "");
    *request.mutable_chunks(0)->mutable_shared() = ToProto(from);
    *request.mutable_destination() = ToProto(to);
    grpc::ClientContext context;
    const auto stream = v1::Quantd::NewStub(server_->InProcessChannel())->Run(&context);
    stream->WriteLast(request, {});
    std::vector<v1::Chunk> chunks;
    for (v1::RunResponse reply; stream->Read(&reply);)
      chunks.insert(chunks.end(), reply.chunks().begin(), reply.chunks().end());
    if (const grpc::Status status = stream->Finish(); !status.ok()) return FromGrpc(status);
    return chunks;
  }

  void ExpectRight(const Client& client, const OpCall& call) const {
    const absl::StatusOr<RunResult> result = client.Run(CallOf(call));
    ASSERT_TRUE(IsOk(result)) << Describe(call);
    EXPECT_TRUE(IsOk(MatchBytes(call, RunOp(*engine_, call).value(), result->outputs)));
  }

  static OpCall Large(const std::string& op, const TensorSpec& x,
                      const Attributes& attributes = {}) {
    return {op, {{"x", Draw(1).Bits(x)}}, attributes};
  }

  const std::string address_ =
      absl::StrCat("unix:", testing::TempDir(), "quantd-shared-", getpid());
  Engine* engine_ = nullptr;
  std::unique_ptr<Server> server_;
};

TEST_F(SharedMemoryTest, TheClientUsesOneRegionUnaskedAndGoesRoundItsRings) {
  const Client client(address_);
  // Rows of odd sizes make slabs cross the rings' ends.
  ExpectRight(client, Large("dynamic_quant", {DType::kFloat32, {1700, 4097}}));
  AwaitReserved(RegionPool::kRegionBytes);
  ExpectRight(client, Large("dynamic_block_quant", {DType::kFloat32, {3, 500, 4100}},
                            {{"row_block_size", int64_t{128}}}));
  ExpectRight(client, Large("dtype_cast", {DType::kFloat64, {3'000'001}}, {{"dtype", "int64"}}));
  ExpectRight(client, Large("dtype_cast", {DType::kUint8, {13 * kMiB}},
                            {{"input_dtype", "int4"}, {"dtype", "int8"}}));
  ExpectRight(client, Large("dtype_cast", {DType::kInt32, {3 * kMiB}},
                            {{"input_dtype", "int4x8"}, {"dtype", "int16"}}));
  OpCall dequantize =
      Large("dequantize", {DType::kInt4, {2300, 4096}}, {{"col_block_size", int64_t{8}}});
  dequantize.inputs["scales"] = Draw(2).Scales({DType::kFloat32, {2300, 512}});
  ExpectRight(client, dequantize);
  AwaitReserved(RegionPool::kRegionBytes);
}

TEST_F(SharedMemoryTest, AnOutputLargerThanTheCacheArrivesWholeAtAnyAddress) {
  constexpr int64_t kElements = 12 * kMiB + 5;
  const OpCall call = Large("dtype_cast", {DType::kUint8, {kElements}}, {{"dtype", "float16"}});
  const absl::Cord want = RunOp(*engine_, call).value().at("y").bytes;
  v1::RunRequest request = Copying(kElements);
  (*request.mutable_call()->mutable_attributes())["dtype"].set_string_value("float16");
  const auto region = Region::Register(address_, 64 * kMiB).value();
  CopyTo(call.inputs.at("x").bytes, region->memory.data());
  for (const int64_t offset : {13 * kMiB, 38 * kMiB + 2}) {
    EXPECT_TRUE(IsOk(Exchange(request, {region->handle, 0, kElements},
                              {region->handle, offset, 2 * kElements})));
    EXPECT_TRUE(region->memory.Slice(offset, 2 * kElements).Share() == want) << offset;
  }
}

TEST_F(SharedMemoryTest, TheClientStreamsWhereItCannotShare) {
  const Client client(address_);
  ExpectRight(client,
              Large("dynamic_quant", {DType::kFloat32, {2, 7 * kMiB / 4}}));  // A unit too large.
  AwaitReserved(0);
  const OpCall call = Large("dynamic_quant", {DType::kFloat32, {256, 4096}});
  {
    const auto all_that_regions_may_take = Region::Register(address_, kBudget / 2).value();
    ExpectRight(client, call);
  }
  std::filesystem::remove(CompanionOf(address_)->sun_path);
  ExpectRight(client, call);
  AwaitReserved(0);
}

TEST_F(SharedMemoryTest, TheClientRegistersAgainAfterARestartAndDropsTheRegionOfAFailedCall) {
  const Client client(address_);
  const OpCall call = Large("dynamic_quant", {DType::kFloat32, {256, 4096}});
  ExpectRight(client, call);
  Restart();
  ExpectRight(client, call);
  AwaitReserved(RegionPool::kRegionBytes);
  int64_t bytes_read = 0;
  FunctionSink sink([](int64_t end) {
    return end < 64 * kMiB ? absl::OkStatus() : absl::AbortedError("enough");
  });
  EXPECT_TRUE(Fails(client.Run(EndlessCall(bytes_read), sink), kAborted, "enough"));
  AwaitReserved(0);
}

TEST_F(SharedMemoryTest, TheClientGivesUpItsIdleRegionsWhenTheServerIsBusy) {
  const Client client = Client::Connect(address_, {.retry = {.max_retries = 1}}).value();
  const OpCall call = Large("dynamic_quant", {DType::kFloat32, {256, 4096}});
  ExpectRight(client, call);
  AwaitReserved(RegionPool::kRegionBytes);
  Reservation all_the_rest(engine_->budget());
  ASSERT_TRUE(IsOk(all_the_rest.Acquire(kBudget - RegionPool::kRegionBytes, 0, nullptr)));
  ExpectRight(client, call);
}

TEST_F(SharedMemoryTest, ComputesInPlaceWithNoBytesInAnyMessage) {
  constexpr int64_t kSize = 100 * kMiB + 3;
  const auto region = Region::Register(address_, 2 * kSize + 1).value();
  uint8_t* memory = region->memory.data();
  for (int64_t i = 0; i < kSize; i += 4093) memory[i] = static_cast<uint8_t>(i);
  const auto chunks = Copy(kSize, {region->handle, 0, kSize}, {region->handle, kSize + 1, kSize});
  int64_t next = kSize + 1;
  for (const v1::Chunk& chunk : chunks.value()) {
    EXPECT_EQ(chunk.shared().offset(), next);
    next += chunk.shared().size();
  }
  EXPECT_EQ(next, 2 * kSize + 1);
  EXPECT_EQ(std::memcmp(memory, memory + kSize + 1, kSize), 0);
}

TEST_F(SharedMemoryTest, ChecksEveryRangeAndHandle) {
  auto region = Region::Register(address_, 4096).value();
  const std::string handle = region->handle;
  const SharedRange good = {handle, 0, 64};
  for (const auto& [offset, size] : {std::pair<int64_t, int64_t>(4090, 64),
                                     {-1, 64},
                                     {0, -1},
                                     {4097, 0},
                                     {64, INT64_MAX},
                                     {INT64_MAX, 64}}) {
    EXPECT_TRUE(Fails(Copy(64, {handle, offset, size}, good), kInvalidArgument,
                      "its region has 4096 bytes"));
    EXPECT_TRUE(Fails(Copy(64, good, {handle, offset, size}), kInvalidArgument,
                      "its region has 4096 bytes"));
  }
  EXPECT_TRUE(Fails(Copy(32, good, good), kInvalidArgument, "but at least 64 were sent"));
  EXPECT_TRUE(Fails(Copy(128, good, good), kInvalidArgument, "but only 64 were sent"));
  EXPECT_TRUE(Fails(Copy(64, {std::string(kRegionHandleBytes, 0), 0, 64}, good), kUnavailable,
                    "not registered"));
  // What does not fit the destination comes as data.
  EXPECT_EQ(Copy(64, good, {handle, 64, 63})->at(0).data().size(), 64);

  EXPECT_NE(Region::Register(address_, 4096).value()->handle, handle);
  region.reset();
  AwaitReserved(0);
  EXPECT_TRUE(Fails(Copy(64, good, good), kUnavailable, "not registered"));
}

TEST_F(SharedMemoryTest, TakesOnlyMemoryThatCannotShrinkAndThatFits) {
  const auto memfd = [](int64_t size, int seals) {
    Descriptor memory(memfd_create("test", MFD_ALLOW_SEALING));
    EXPECT_TRUE(ftruncate(memory.get(), size) == 0 && fcntl(memory.get(), F_ADD_SEALS, seals) == 0);
    return memory;
  };
  EXPECT_TRUE(Offer(memfd(4096, F_SEAL_SHRINK)).starts_with(kRegionAccepted));
  const std::pair<Descriptor, std::string> cases[] = {
      {memfd(4096, F_SEAL_GROW), "with F_SEAL_SHRINK"},
      {memfd(0, F_SEAL_SHRINK), "that is not empty"},
      {Descriptor(open("/dev/zero", O_RDWR)), "send a memfd"},
      {memfd(4096, F_SEAL_SHRINK | F_SEAL_WRITE), "cannot map the region for writing"},
      {memfd(kBudget / 2 + 1, F_SEAL_SHRINK), "half of the server's budget"},
      {memfd(int64_t{1} << 50, F_SEAL_SHRINK), "the server's budget is 512.0 MiB"},
  };
  for (const auto& [memory, words] : cases) {
    const std::string answer = Offer(memory);
    EXPECT_TRUE(answer.starts_with(kRegionRefused) && absl::StrContains(answer, words)) << answer;
  }
  AwaitReserved(0);
}

TEST_F(SharedMemoryTest, StoppingSparesASuccessorsCompanionSocket) {
  // As when someone clears the folder and starts another server.
  for (const std::string& path : {SocketPathOf(address_), SocketPathOf(address_) + ".shm"})
    std::filesystem::remove(path);
  const auto successor = Server::Start({{address_}, {"cpu"}}).value();
  server_.reset();
  EXPECT_TRUE(IsOk(Region::Register(address_, 4096)));
}

TEST_F(SharedMemoryTest, StoppingRemovesTheCompanionSocket) {
  const std::string path = CompanionOf(address_)->sun_path;
  EXPECT_TRUE(std::filesystem::is_socket(path));
  server_.reset();
  EXPECT_FALSE(std::filesystem::exists(path));
}

}  // namespace
}  // namespace quantd::test
