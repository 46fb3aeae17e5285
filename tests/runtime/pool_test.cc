#include "runtime/pool/pool.h"

#include <atomic>
#include <cstring>
#include <optional>
#include <thread>

#include "gtest/gtest.h"
#include "tests/support/progress.h"
#include "tests/support/scripted_device.h"
#include "tests/support/status_matchers.h"

namespace quantd::test {
namespace {

using enum absl::StatusCode;
using Names = std::vector<std::string>;

constexpr int64_t kBytes = kMiB;

// Always the same answer, whatever it is asked.
auto Always(const absl::Status& status) {
  return [status](const auto&...) { return status; };
}

// A copy, so that a slab's right answer is its input.
std::shared_ptr<const Launch> Copying(DType dtype = DType::kUint8) {
  return std::make_shared<Launch>(MakeLaunch(Convert{dtype, dtype, kBytes}));
}

// One slab of the whole launch, and what became of it.
class Trial {
 public:
  explicit Trial(Placement& placement) {
    for (int64_t i = 0; i < kBytes; ++i) input_.data()[i] = static_cast<uint8_t>(i % 251);
    placement.Submit({0, placement.launch().partition.units, {input_.Share()}, {output_}},
                     [this](absl::Status status) { status_ = std::move(status); });
  }

  absl::Status outcome() const {
    if (!status_) return absl::DeadlineExceededError("unfinished");
    if (!status_->ok() || std::memcmp(input_.data(), output_.data(), kBytes) == 0) return *status_;
    return absl::DataLossError("wrong bytes");
  }

 private:
  Buffer input_ = Buffer::Allocate(kBytes);
  Buffer output_ = Buffer::Allocate(kBytes);
  std::optional<absl::Status> status_;
};

class PoolTest : public testing::Test {
 protected:
  // The probes are the test's to make.
  void Open(Examiner examiner = nullptr,
            std::chrono::milliseconds probe_delay = std::chrono::hours(1)) {
    pool_.emplace(std::move(devices_), PoolOptions{std::move(examiner), probe_delay});
  }

  // Returns the devices that computed a slab correctly.
  absl::StatusOr<Names> Run(const std::string& pin = "", DType dtype = DType::kUint8) {
    const auto placement = pool_->Place(Copying(dtype), pin);
    if (!placement.ok()) return placement.status();
    if (absl::Status outcome = Trial(**placement).outcome(); !outcome.ok()) return outcome;
    return (*placement)->devices_used();
  }

  Devices devices_;
  ScriptedDevice& cpu_ = AddScripted(devices_, "cpu");
  ScriptedDevice& first_ = AddScripted(devices_, "npu:0");
  ScriptedDevice& second_ = AddScripted(devices_, "npu:1");
  std::optional<DevicePool> pool_;
};

TEST_F(PoolTest, PrefersAnAcceleratorThatClaimsTheLaunch) {
  Open();
  EXPECT_EQ(Run().value(), Names{"npu:0"});
  first_.script.claim = Always(absl::UnimplementedError("no"));
  EXPECT_EQ(Run().value(), Names{"npu:1"});
  second_.script.claim = first_.script.claim;
  EXPECT_EQ(Run().value(), Names{"cpu"});
}

TEST_F(PoolTest, SpreadsSlabsOverTheLeastLoadedOfOneKind) {
  ScriptedDevice& other_kind = AddScripted(devices_, "gpu:0");
  first_.script.hold = second_.script.hold = other_kind.script.hold = true;
  Open();
  const auto large = pool_->Place(Copying()).value();
  std::deque<Trial> trials;
  for (int i = 0; i < 6; ++i) trials.emplace_back(*large);
  EXPECT_EQ(std::vector({first_.held(), second_.held(), other_kind.held()}),
            std::vector<size_t>({3, 3, 0}));
  EXPECT_EQ(pool_->Report()[1].slabs_in_flight, 3);

  // Another request does not queue behind those.
  trials.emplace_back(*pool_->Place(Copying()).value());
  EXPECT_EQ(other_kind.held(), 1);
  for (ScriptedDevice* device : {&first_, &second_, &other_kind}) device->ReleaseAll();
  for (const Trial& trial : trials) EXPECT_TRUE(IsOk(trial.outcome()));
  EXPECT_EQ(large->devices_used(), (Names{"npu:0", "npu:1"}));
  EXPECT_EQ(pool_->Report()[1].slabs_in_flight, 0);
  EXPECT_EQ(pool_->Report()[1].slabs_done, 3);
}

TEST_F(PoolTest, HonoursAPinOrSaysWhyNot) {
  first_.script.claim = Always(absl::UnimplementedError("this chip has no FP8"));
  Open();
  EXPECT_EQ(Run("cpu").value(), Names{"cpu"});
  EXPECT_EQ(Run("npu").value(), Names{"npu:1"});
  EXPECT_TRUE(Fails(Run("npu:0"), kFailedPrecondition,
                    "npu:0: this chip has no FP8; leave the device unpinned"));
  EXPECT_TRUE(Fails(Run("npu:7"), kFailedPrecondition,
                    "device is 'npu:7', but this server has no such device"));
  second_.script.before = Always(absl::InternalError("lost"));
  EXPECT_TRUE(Fails(Run("npu"), kUnavailable, "npu:1: lost"));
  EXPECT_TRUE(Fails(Run("npu"), kUnavailable, "npu:1: quarantined: lost"));
}

TEST_F(PoolTest, RetriesAFaultElsewhereAndReadmitsTheDeviceOnceAProbePasses) {
  Open();
  const auto placement = pool_->Place(Copying()).value();
  first_.script.before = Always(absl::DeadlineExceededError("hung"));
  second_.script.before = Always(absl::InternalError("lost"));
  first_.script.reset = second_.script.reset = Always(absl::InternalError("still gone"));
  EXPECT_TRUE(IsOk(Trial(*placement).outcome()));
  EXPECT_EQ(placement->devices_used(), Names{"cpu"});
  EXPECT_EQ(pool_->Report()[1].problems, Names{"quarantined: hung"});

  first_.script.before = Always(absl::OkStatus());
  pool_->Probe();
  EXPECT_EQ(Run().value(), Names{"cpu"});
  EXPECT_EQ(pool_->Report()[1].problems, Names{"quarantined: still gone"});

  first_.script.reset = Always(absl::OkStatus());
  pool_->Probe();
  EXPECT_TRUE(IsOk(Trial(*placement).outcome()));
  EXPECT_EQ(placement->devices_used(), (Names{"cpu", "npu:0"}));
  EXPECT_FALSE(pool_->Report()[1].quarantined);
  EXPECT_TRUE(pool_->Report()[2].quarantined);
}

TEST_F(PoolTest, DoesNotResetADeviceThatStillHasASlab) {
  int resets = 0;
  first_.script.hold = true;
  first_.script.before = Always(absl::InternalError("fault"));
  first_.script.reset = [&] { return ++resets, absl::OkStatus(); };
  Open();
  const auto placement = pool_->Place(Copying(), "npu:0").value();
  const Trial early(*placement);
  const Trial late(*placement);
  first_.Release();
  pool_->Probe();
  EXPECT_EQ(resets, 0);
  first_.Release();
  pool_->Probe();
  EXPECT_EQ(resets, 1);
}

TEST_F(PoolTest, ProbesByItself) {
  Progress probed;
  first_.script.before = Always(absl::InternalError("fault"));
  first_.script.reset = [&] { return probed.Signal(), absl::OkStatus(); };
  Open(nullptr, std::chrono::milliseconds(0));
  EXPECT_EQ(Run().value(), Names{"npu:1"});
  probed.Wait();
  pool_->Probe();  // Waits for the pool's own probe to end.
  EXPECT_FALSE(pool_->Report()[1].quarantined);
}

TEST_F(PoolTest, HalvesASlabThatDoesNotFitAndThenMovesOn) {
  int64_t room = kBytes / 4;
  first_.script.before = [&](const Launch&, const Slab& slab) {
    return slab.outputs[0].size() <= room ? absl::OkStatus() : absl::ResourceExhaustedError("full");
  };
  Open();
  EXPECT_EQ(Run().value(), Names{"npu:0"});
  EXPECT_EQ(pool_->Report()[1].slabs_done, 4);
  room = 0;
  EXPECT_EQ(Run().value(), Names{"npu:1"});
  EXPECT_FALSE(pool_->Report()[1].quarantined);
  EXPECT_TRUE(Fails(Run("npu:0"), kUnavailable, "npu:0: full"));
}

TEST_F(PoolTest, ADeclinedSlabGoesElsewhereAndCostsTheDeviceNothing) {
  first_.script.before = second_.script.before = Always(absl::UnimplementedError("overflows"));
  Open();
  EXPECT_EQ(Run().value(), Names{"cpu"});
  EXPECT_FALSE(pool_->Report()[1].quarantined);
  EXPECT_TRUE(Fails(Run("npu"), kFailedPrecondition, "npu:0: overflows; npu:1: overflows"));
}

Findings Passing(std::initializer_list<DType> dtypes) {
  Findings findings;
  for (const DType dtype : dtypes) findings[Copying(dtype)->computation.kind()] = {};
  return findings;
}

TEST_F(PoolTest, ADeviceServesOnlyWhatItPassed) {
  Open([](Device& device) -> absl::StatusOr<Findings> {
    if (device.info().name == "npu:1") return absl::InternalError("no context");
    Findings findings = Passing({DType::kUint8, DType::kInt8});
    findings.at("cast int8 to int8").verdict = absl::DataLossError("element 3 is wrong");
    return findings;
  });
  EXPECT_EQ(Run().value(), Names{"npu:0"});
  EXPECT_EQ(Run("", DType::kInt8).value(), Names{"cpu"});
  EXPECT_TRUE(Fails(Run("npu:0", DType::kInt8), kFailedPrecondition,
                    "withdrawn from 'cast int8 to int8' by its self-test: element 3"));
  EXPECT_TRUE(
      Fails(Run("npu:0", DType::kBool), kFailedPrecondition, "did not cover 'cast bool to bool'"));
  EXPECT_TRUE(Fails(Run("npu:1"), kUnavailable, "quarantined: no context"));
}

TEST_F(PoolTest, AWrongAnswerInALaterTestWithdrawsTheDeviceForGood) {
  const Examiner passes = [](Device&) { return Passing({DType::kUint8}); };
  Open(passes);
  const auto running = pool_->Place(Copying()).value();
  const auto examined = pool_->Examine("npu:0", [](Device&) {
    Findings findings = Passing({DType::kUint8});
    findings.begin()->second.verdict = absl::DataLossError("wrong");
    return findings;
  });
  EXPECT_EQ(examined->size(), 1);
  EXPECT_EQ(pool_->Examine("", passes)->size(), 2);
  EXPECT_EQ(Run().value(), Names{"npu:1"});
  EXPECT_TRUE(IsOk(Trial(*running).outcome()));
  EXPECT_EQ(running->devices_used(), Names{"npu:1"});
}

TEST_F(PoolTest, EverySlabIsRightWhileDevicesFailAndRecover) {
  std::atomic<int> slabs = 0;
  first_.script.before = second_.script.before = [&](const Launch&, const Slab&) {
    constexpr absl::StatusCode kCodes[] = {kOk, kInternal,      kOk, kResourceExhausted,
                                           kOk, kUnimplemented, kOk};
    return absl::Status(kCodes[slabs++ % std::size(kCodes)], "scripted");
  };
  Open(nullptr, std::chrono::milliseconds(0));
  std::vector<std::jthread> callers;
  callers.reserve(4);
  for (int i = 0; i < 4; ++i) {
    callers.emplace_back([this] {
      for (int call = 0; call < 25; ++call) EXPECT_TRUE(IsOk(Run()));
    });
  }
}

}  // namespace
}  // namespace quantd::test
