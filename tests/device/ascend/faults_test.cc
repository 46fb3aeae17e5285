// The device's side of the contract with the pool, and the two together.
#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <future>
#include <latch>

#include "device/ascend/ascend_device.h"
#include "device/cpu/cpu_device.h"
#include "gmock/gmock.h"
#include "runtime/engine.h"
#include "runtime/self_test/self_test.h"
#include "tests/conformance/compare.h"
#include "tests/device/ascend/fixture.h"

namespace quantd::test {
namespace {

using enum DType;
using stand_in::Fault;
using stand_in::ReadLedger;
using stand_in::SetFault;
using testing::HasSubstr;

using Faults = AscendTest;
using Memory = AscendTest;
using Pool = AscendTest;

constexpr uint8_t kUntouched = 0xA5;

// Quantizes float32 zeros to int8 with a zero point of 3.
class Submission {
 public:
  explicit Submission(Device& device, int64_t elements = 1024) : y_(Buffer::Allocate(elements)) {
    const auto launch = std::make_shared<Launch>(MakeLaunch(
        Quantize{.elements = elements, .channels = {.scales = {1}, .zero_points = {3}}}));
    std::memset(y_.data(), kUntouched, elements);
    const auto outcome = std::make_shared<std::promise<absl::Status>>();
    outcome_ = outcome->get_future();
    // As the contract allows, the kernel ends within its callback.
    Kernel* kernel = device.Prepare(launch).value().release();
    kernel->Submit({0, launch->partition.units, {absl::Cord(std::string(4 * elements, 0))}, {y_}},
                   [kernel, outcome](absl::Status status) {
                     delete kernel;
                     outcome->set_value(std::move(status));
                   });
  }

  absl::Status Wait() {
    absl::Status status = outcome_.get();
    EXPECT_TRUE(Holds(status.ok() ? 3 : kUntouched));
    return status;
  }
  bool Holds(uint8_t byte) const {
    return std::count(y_.data(), y_.data() + y_.size(), byte) == y_.size();
  }

 private:
  Buffer y_;
  std::future<absl::Status> outcome_;
};

absl::Status RunSlab(Device& device, int64_t elements = 1024) {
  return Submission(device, elements).Wait();
}

TEST_F(Faults, EachHasTheCodeThatThePoolActsOn) {
  using enum absl::StatusCode;
  const struct {
    Fault fault;
    absl::StatusCode code;
    const char* message;
    bool needs_reset;
  } cases[] = {
      {Fault::kLost, kUnavailable, "507010 (the device is lost): no heartbeat", true},
      {Fault::kCrash, kInternal, "507015", true},
      {Fault::kHang, kDeadlineExceeded, "507046", true},
      {Fault::kOutOfMemory, kResourceExhausted, "aclrtMalloc returned 207001", false},
      {Fault::kNoKernels, kUnimplemented, "install this chip's ops package", false},
      {Fault::kNoLaunch, kUnimplemented, "aclnnQuantize returned 561000", false},
  };
  for (const auto& [fault, code, message, needs_reset] : cases) {
    SCOPED_TRACE(message);
    const Devices devices = OpenStandIn(kA2, 2);
    SetFault(1, fault);
    const absl::Status status = RunSlab(*devices[1]);
    EXPECT_EQ(status.code(), code);
    EXPECT_THAT(std::string(status.message()), HasSubstr(message));
    EXPECT_EQ(RunSlab(*devices[0]), absl::OkStatus());

    SetFault(1, Fault::kNone);
    stand_in::WaitUntilIdle();
    EXPECT_EQ(RunSlab(*devices[1]).ok(), !needs_reset);
    EXPECT_EQ(devices[1]->Reset(), absl::OkStatus());
    EXPECT_EQ(RunSlab(*devices[1]), absl::OkStatus());
  }
}

TEST_F(Faults, WorkThatTimedOutKeepsItsMemoryAndNeverReachesTheSlab) {
  const std::unique_ptr<Device> device = OpenOne(kA2);
  SetFault(0, Fault::kHang);
  Submission slab(*device);
  EXPECT_TRUE(absl::IsDeadlineExceeded(slab.Wait()));
  const int64_t held = device->memory_use().used_bytes;
  EXPECT_GT(held, 0);
  EXPECT_THAT(device->Reset().ToString(), HasSubstr("still running"));
  EXPECT_EQ(device->memory_use().used_bytes, held);

  SetFault(0, Fault::kNone);
  stand_in::WaitUntilIdle();
  EXPECT_TRUE(slab.Holds(kUntouched));
  EXPECT_EQ(device->Reset(), absl::OkStatus());
  EXPECT_EQ(device->memory_use().used_bytes, 0);
}

TEST_F(Faults, SlabsOverlapOnStreamsOfTheirOwn) {
  ConfigureStandIn(kA2);
  setenv("QUANTD_ASCEND_TIMEOUT_MS", "600000", 1);
  const Devices devices = OpenAscendDevices().value();
  SetFault(0, Fault::kHang);
  std::vector<Submission> slabs;
  slabs.reserve(10);
  for (int i = 0; i < 10; ++i) slabs.emplace_back(*devices[0]);
  stand_in::WaitUntilHung(0, /*kernels=*/3);
  SetFault(0, Fault::kNone);
  for (Submission& slab : slabs) EXPECT_EQ(slab.Wait(), absl::OkStatus());
}

TEST_F(Faults, AnNpuThatDoesNotStartIsListedAndCanComeBack) {
  SetFault(0, Fault::kLost);
  const Devices devices = OpenStandIn(kA2, 2);
  EXPECT_THAT(RunSlab(*devices[0]).ToString(), HasSubstr("aclrtSetDevice returned 507033"));
  EXPECT_FALSE(devices[0]->Reset().ok());
  EXPECT_EQ(RunSlab(*devices[1]), absl::OkStatus());
  SetFault(0, Fault::kNone);
  EXPECT_EQ(devices[0]->Reset(), absl::OkStatus());
  EXPECT_EQ(RunSlab(*devices[0]), absl::OkStatus());
}

TEST_F(Faults, TheDestructorFinishesTheSlabs) {
  std::unique_ptr<Device> device = OpenOne(kA2);
  std::vector<Submission> slabs;
  slabs.reserve(20);
  for (int i = 0; i < 20; ++i) slabs.emplace_back(*device);
  device.reset();
  for (const Submission& slab : slabs) EXPECT_TRUE(slab.Holds(3));
}

TEST(Abandoned, ADeviceThatStillHangsIsDestroyedWithoutFreeingItsMemory) {
  std::unique_ptr<Device> device = OpenOne(kA2);
  SetFault(0, Fault::kHang);
  EXPECT_TRUE(absl::IsDeadlineExceeded(RunSlab(*device)));
  device.reset();
  EXPECT_TRUE(ReadLedger().initialized);
  SetFault(0, Fault::kNone);
  stand_in::WaitUntilIdle();
}

TEST_F(Memory, IsReusedAndReported) {
  stand_in::SetMemory(0, 64 * kMiB);
  const std::unique_ptr<Device> device = OpenOne(kA2);
  EXPECT_EQ(RunSlab(*device, 65536), absl::OkStatus());
  const int64_t allocations = ReadLedger().allocations;
  for (int i = 0; i < 5; ++i) EXPECT_EQ(RunSlab(*device, 65536 - 64 * i), absl::OkStatus());
  EXPECT_EQ(ReadLedger().allocations, allocations);
  EXPECT_GT(device->memory_use().used_bytes, 5 * 65536);
  EXPECT_EQ(device->memory_use().total_bytes, 64 * kMiB);
}

TEST_F(Memory, IdleBlocksMakeWayForALargerOne) {
  stand_in::SetMemory(0, 600 * kKiB);
  const std::unique_ptr<Device> device = OpenOne(kA2);
  EXPECT_EQ(RunSlab(*device, 50000), absl::OkStatus());
  EXPECT_EQ(RunSlab(*device, 100000), absl::OkStatus());
  EXPECT_TRUE(absl::IsResourceExhausted(RunSlab(*device, 200000)));
}

TEST_F(Memory, ALargeSlabIsStagedInParts) {
  const std::unique_ptr<Device> device = OpenOne(kA2);
  EXPECT_EQ(RunSlab(*device, kMiB + 100), absl::OkStatus());
  EXPECT_EQ(ReadLedger().launches.at("aclnnQuantize"), 2);
}

TEST_F(Memory, AnExecutorWithNoRoomForItsWorkspaceIsDestroyed) {
  stand_in::SetMemory(0, 20 * kKiB);
  EXPECT_TRUE(absl::IsResourceExhausted(RunSlab(*OpenOne(kA2))));
  EXPECT_EQ(ReadLedger().discarded_executors, 1);
}

// The CPU comes first, then the NPUs. Nothing is probed unless the test asks.
Engine MakeEngine(const char* chip, int npus, Examiner examiner = nullptr) {
  Devices devices = OpenStandIn(chip, npus);
  devices.insert(devices.begin(), MakeCpuDevice(1));
  return Engine(std::move(devices),
                {.pool = {.examiner = std::move(examiner), .probe_delay = std::chrono::hours(1)}});
}

absl::Status CheckOn(Engine& engine, const OpCall& call, const std::string& pin = "") {
  const absl::StatusOr<Tensors> outputs = RunOp(engine, call, {}, pin);
  return outputs.ok() ? MatchReference(call, *outputs, /*exact=*/false) : outputs.status();
}

int64_t SlabsDone(Engine& engine, int device) { return engine.pool().Report()[device].slabs_done; }

TEST_F(Pool, TheCpuTakesWhatTheChipCannotDo) {
  Engine engine = MakeEngine(kA2, 1);
  const TensorSpec x = {kBFloat16, {4, 8, 16}};
  EXPECT_EQ(CheckOn(engine, FlatQuant(x, kInt4)), absl::OkStatus());
  EXPECT_EQ(SlabsDone(engine, 0), 0);

  const OpCall overflow = With(FlatQuant(x, kInt4), {{"x", Draw(1).Normal(x, 1e6)}});
  EXPECT_EQ(CheckOn(engine, overflow), absl::OkStatus());
  EXPECT_EQ(CheckOn(engine, FlatQuant(x, kFloat4E2M1)), absl::OkStatus());
  EXPECT_EQ(SlabsDone(engine, 0), 2);
  EXPECT_FALSE(engine.pool().Report()[1].quarantined);

  EXPECT_THAT(CheckOn(engine, overflow, "ascend").ToString(), HasSubstr("a scale is inf"));
  EXPECT_THAT(CheckOn(engine, FlatQuant(x, kFloat4E2M1), "ascend").ToString(),
              HasSubstr("from bfloat16 to float4_e2m1"));
}

TEST_F(Pool, ASmallNpuGetsSmallerSlabs) {
  stand_in::SetMemory(0, 600 * kKiB);
  Engine engine = MakeEngine(kA2, 1);
  EXPECT_EQ(CheckOn(engine, Multiply({kFloat32, {200, 1000}}, kInt8)), absl::OkStatus());
  EXPECT_GT(SlabsDone(engine, 1), 0);
}

TEST_F(Pool, AFaultyNpuIsQuarantinedAndReadmitted) {
  const OpCall call = Multiply({kFloat16, {20, 100}}, kInt8);
  for (const Fault fault : {Fault::kLost, Fault::kHang, Fault::kCrash}) {
    Engine engine = MakeEngine(k310P, 1, AdmissionSelfTest);
    SetFault(0, fault);
    EXPECT_EQ(CheckOn(engine, call), absl::OkStatus());
    engine.pool().Probe();
    EXPECT_TRUE(engine.pool().Report()[1].quarantined);

    SetFault(0, Fault::kNone);
    stand_in::WaitUntilIdle();
    engine.pool().Probe();
    EXPECT_THAT(engine.pool().Report()[1].problems, testing::IsEmpty());
    EXPECT_EQ(CheckOn(engine, call, "ascend:0"), absl::OkStatus());
  }
}

TEST_F(Pool, ServesManyCallersWhileThreeOfFourNpusFail) {
  constexpr int kCallers = 32;
  Engine engine = MakeEngine(kA2, 4);
  const Calls calls = {Multiply({kBFloat16, {30, 200}}, kInt4, -2),
                       Unary("dynamic_quant", {kFloat16, {20, 128}}, kInt8),
                       FlatQuant({kFloat16, {6, 16, 16}}, kInt4)};
  SetFault(0, Fault::kOutOfMemory);
  SetFault(1, Fault::kLost);
  SetFault(2, Fault::kHang);
  {
    std::latch start(kCallers);
    std::vector<std::jthread> callers(kCallers);
    for (std::jthread& caller : callers) {
      caller = std::jthread([&] {
        start.arrive_and_wait();
        for (const OpCall& call : calls) EXPECT_EQ(CheckOn(engine, call), absl::OkStatus());
      });
    }
  }
  const std::vector<DeviceReport> reports = engine.pool().Report();
  EXPECT_FALSE(reports[1].quarantined);
  EXPECT_TRUE(reports[2].quarantined);
  EXPECT_TRUE(reports[3].quarantined);
  EXPECT_EQ(reports[4].slabs_done, kCallers * std::ssize(calls));
  SetFault(2, Fault::kNone);
  stand_in::WaitUntilIdle();
}

}  // namespace
}  // namespace quantd::test
