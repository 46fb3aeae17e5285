#include "runtime/engine.h"

#include <random>

#include "base/status_macros.h"
#include "gtest/gtest.h"
#include "server/calls/patience.h"
#include "tests/support/progress.h"
#include "tests/support/scripted_device.h"
#include "tests/support/status_matchers.h"

namespace quantd::test {
namespace {

using enum absl::StatusCode;

// An operator of two sliced inputs and two outputs, with units of odd sizes. Unit u of `a` has 3
// bytes and of `b` 5; the outputs are the other input's bytes plus u plus the resident `key`.
constexpr int64_t kWidths[] = {3, 5};

Op SwapOp() {
  const auto plan = [](const Arguments& arguments) {
    const Slicing a = {kWidths[0], 1, kWidths[0]};
    const Slicing b = {kWidths[1], 1, kWidths[1]};
    const auto bind = [](const Residents& residents, Computation& computation) {
      computation.As<PackScales>().scales = ToFloats(residents.at("key"));
      return absl::OkStatus();
    };
    return Plan{.outputs = {arguments.Input("b"), arguments.Input("a")},
                .sliced_inputs = {"a", "b"},
                .launch = {PackScales(), {arguments.Input("a").shape[0], {a, b}, {b, a}}},
                .bind = bind};
  };
  return {{.name = "swap",
           .inputs = {{"a"}, {"b"}, {"key"}},
           .outputs = {{"from_b"}, {"from_a"}, {"left_out"}}},
          plan};
}

std::string Shifted(std::string bytes, int64_t width, int64_t first_unit, int key) {
  for (size_t i = 0; i < bytes.size(); ++i)
    bytes[i] = static_cast<char>(bytes[i] + first_unit + i / width + key);
  return bytes;
}

void ComputeSwap(const Launch& launch, const Slab& slab) {
  const auto key = static_cast<int>(launch.computation.As<PackScales>().scales[0]);
  for (const int i : {0, 1}) {
    const std::string bytes =
        Shifted(std::string(slab.inputs[i]), kWidths[i], slab.first_unit, key);
    ASSERT_EQ(bytes.size(), slab.outputs[1 - i].size());
    std::copy(bytes.begin(), bytes.end(), slab.outputs[1 - i].data());
  }
}

Request SwapRequest(int64_t units) {
  return {"swap",
          {{"key", {DType::kUint8, {}}},
           {"b", {DType::kUint8, {units, kWidths[1]}}},
           {"a", {DType::kUint8, {units, kWidths[0]}}}}};
}

absl::Cord Units(int64_t units, int input) {
  return absl::Cord(std::string(units * kWidths[input], 'x'));
}

class EngineTest : public testing::Test {
 protected:
  static constexpr int64_t kSlabUnits = 10;
  static constexpr int64_t kWindow = 3;
  static constexpr int64_t kBudget = 4000;
  static constexpr int64_t kPlaceBytes = 2 * kSlabUnits * (kWidths[0] + kWidths[1]);

  EngineTest() {
    Devices devices;
    flaky_ = &AddScripted(devices, "npu:0");
    steady_ = &AddScripted(devices, "cpu");
    for (ScriptedDevice* device : {flaky_, steady_})
      device->script = {.compute = ComputeSwap, .hold = true};
    Registry registry = Registry::Builtin();
    EXPECT_TRUE(IsOk(registry.Add(SwapOp())));
    const EngineOptions options = {
        kBudget, {8 * kSlabUnits, kWindow}, {.probe_delay = std::chrono::hours(1)}};
    engine_.emplace(std::move(devices), options, registry);
  }

  ~EngineTest() override {
    flaky_->ReleaseAll();
    steady_->ReleaseAll();
    EXPECT_EQ(engine_->budget().reserved_bytes(), 0);
  }

  // A job that has its resident input.
  std::unique_ptr<Job> Start(int64_t units, JobOptions options = {}) {
    std::unique_ptr<Job> job = engine_->Start(SwapRequest(units), std::move(options)).value();
    EXPECT_TRUE(IsOk(job->Feed("key", absl::Cord("\7"))));
    return job;
  }

  static absl::Status FeedUnits(Job& job, int64_t units) {
    QUANTD_RETURN_IF_ERROR(job.Feed("a", Units(units, 0)));
    return job.Feed("b", Units(units, 1));
  }

  ScriptedDevice* flaky_;
  ScriptedDevice* steady_;
  std::optional<Engine> engine_;
};

TEST_F(EngineTest, GivesOnlyTheOutputsThatAPlanHas) {
  const auto job = Start(1);
  EXPECT_EQ(job->planned().NamedOutputs().back().name, "from_a");
  ASSERT_TRUE(IsOk(FeedUnits(*job, 1)));
  flaky_->ReleaseAll();
  EXPECT_EQ(job->TakeResult().value().value().size(), 2);
}

TEST_F(EngineTest, GivesTheSameBytesHoweverInputIsCutAndSlabsAreDelayedReorderedOrFailed) {
  std::mt19937 random(7);
  flaky_->script.before = [&](const Launch&, const Slab&) {
    constexpr absl::StatusCode kCodes[] = {
        kOk, kOk, kOk, kOk, kOk, kInternal, kResourceExhausted, kUnimplemented};
    return absl::Status(kCodes[random() % std::size(kCodes)], "scripted");
  };
  for (int trial = 0; trial < 200; ++trial) {
    const auto units = static_cast<int64_t>(random() % 150);
    const int64_t widest = trial % 2 == 0 ? kWindow : 2 * kWindow;
    flaky_->set_slabs_to_fill(widest);
    const std::string names[] = {"a", "b", "key"};
    std::string inputs[] = {std::string(units * kWidths[0], 0), std::string(units * kWidths[1], 0),
                            "\7"};
    for (const int i : {0, 1}) std::generate(inputs[i].begin(), inputs[i].end(), std::ref(random));
    size_t sent[3] = {};
    std::string outputs[2];

    const std::unique_ptr<Job> job = engine_->Start(SwapRequest(units), {}).value();
    while (!job->done()) {
      const size_t action = random() % 7;
      if (action < 3 && job->wants_input()) {
        const std::string chunk = inputs[action].substr(sent[action], random() % 90);
        sent[action] += chunk.size();
        ASSERT_TRUE(IsOk(job->Feed(names[action], absl::Cord(chunk))));
      } else if (ScriptedDevice* device = action == 3 ? flaky_ : steady_;
                 action < 5 && device->held() > 0) {
        device->Release(random() % device->held());
      } else if (action == 5) {
        engine_->pool().Probe();
      } else if (const std::optional<Job::Result> result = job->TakeResult().value()) {
        for (const int i : {0, 1}) outputs[i] += std::string((*result)[i].Share());
      }
      ASSERT_LE(flaky_->held() + steady_->held(), widest);
    }
    for (const int i : {0, 1})
      ASSERT_EQ(outputs[1 - i], Shifted(inputs[i], kWidths[i], 0, 7)) << trial;
  }
  for (const DeviceReport& report : engine_->pool().Report()) EXPECT_GT(report.slabs_done, 100);
}

TEST_F(EngineTest, ResultsFlowBeforeTheInputEndsEvenFromLessThanASlab) {
  int progress = 0;
  const auto job = Start(1000, {.on_progress = [&] { ++progress; }});
  ASSERT_TRUE(IsOk(FeedUnits(*job, 1)));
  EXPECT_EQ(job->TakeResult().value(), std::nullopt);
  flaky_->Release();
  EXPECT_EQ(progress, 1);
  EXPECT_EQ(job->TakeResult().value().value()[0].size(), kWidths[1]);
  EXPECT_EQ(job->devices_used(), std::vector<std::string>{"npu:0"});
}

TEST_F(EngineTest, UntakenResultsHoldTheInputBackWhateverTheTensorsSize) {
  flaky_->set_slabs_to_fill(2 * kWindow);
  const auto job = Start(int64_t{1} << 50);
  int64_t slabs = 0;
  for (; job->wants_input(); ++slabs) {
    ASSERT_TRUE(IsOk(FeedUnits(*job, kSlabUnits)));
    flaky_->ReleaseAll();
    ASSERT_LE(slabs, kWindow);
  }
  EXPECT_EQ(slabs, kWindow + 1);
  EXPECT_TRUE(job->TakeResult().value().has_value());
  EXPECT_TRUE(job->wants_input());
}

TEST_F(EngineTest, BorrowsPlacesToFillItsDeviceAndReturnsThemWithTheResults) {
  flaky_->set_slabs_to_fill(7);
  const auto job = Start(1000);
  const int64_t admitted = engine_->budget().reserved_bytes();
  while (job->wants_input()) ASSERT_TRUE(IsOk(FeedUnits(*job, kSlabUnits)));
  EXPECT_EQ(flaky_->held(), 7);
  EXPECT_EQ(engine_->budget().reserved_bytes(), admitted + (7 - kWindow) * kPlaceBytes);

  flaky_->Release();
  ASSERT_TRUE(job->TakeResult().value().has_value());
  EXPECT_EQ(flaky_->held(), 7);
  flaky_->ReleaseAll();
  while (job->TakeResult().value()) continue;
  EXPECT_EQ(engine_->budget().reserved_bytes(), admitted);
}

TEST_F(EngineTest, BorrowsOnlyWhatOthersCanSpare) {
  flaky_->set_slabs_to_fill(100);
  const auto job = Start(1000);
  const int64_t admitted = engine_->budget().reserved_bytes();
  while (job->wants_input()) ASSERT_TRUE(IsOk(FeedUnits(*job, kSlabUnits)));
  EXPECT_GT(flaky_->held(), kWindow);
  EXPECT_LE(engine_->budget().reserved_bytes(), kBudget / 2);

  Reservation large(engine_->budget());
  ASSERT_TRUE(IsOk(large.Acquire(kBudget - admitted, 0, [] {})));
  for (size_t held = flaky_->held(); held > kWindow; --held) {
    EXPECT_TRUE(large.queued());
    flaky_->Release();
    ASSERT_TRUE(job->TakeResult().value().has_value());
    ASSERT_EQ(flaky_->held(), held - 1);
  }
  EXPECT_FALSE(large.queued());
}

TEST_F(EngineTest, BorrowsNothingThatItsBacklogNeeds) {
  flaky_->set_slabs_to_fill(100);
  const auto job = Start(1000);
  ASSERT_TRUE(IsOk(job->Feed("a", Units(420, 0))));
  EXPECT_TRUE(IsOk(job->Feed("b", Units(420, 1))));
  EXPECT_EQ(flaky_->held(), kWindow);
}

TEST_F(EngineTest, StopsBorrowingForADeviceThatIsLost) {
  flaky_->set_slabs_to_fill(7);
  flaky_->script.before = [](const Launch&, const Slab&) { return absl::InternalError("lost"); };
  const auto job = Start(1000);
  ASSERT_TRUE(IsOk(FeedUnits(*job, kSlabUnits)));
  flaky_->Release();
  while (job->wants_input()) ASSERT_TRUE(IsOk(FeedUnits(*job, kSlabUnits)));
  EXPECT_EQ(steady_->held(), kWindow);
}

TEST_F(EngineTest, WritesIntoTheAdaptersMemory) {
  const Buffer wholes[] = {Buffer::Allocate(25 * kWidths[1]), Buffer::Allocate(25 * kWidths[0])};
  const auto job = Start(25, {.allocate_output = [&](size_t i, int64_t offset, int64_t size) {
                           return wholes[i].Slice(offset, size);
                         }});
  ASSERT_TRUE(IsOk(FeedUnits(*job, 25)));
  flaky_->ReleaseAll();
  EXPECT_EQ(wholes[1].Share(), Shifted(std::string(Units(25, 0)), kWidths[0], 0, 7));
}

TEST_F(EngineTest, CountsEachInputsBytes) {
  EXPECT_TRUE(Fails(Start(2)->Feed("a", Units(3, 0)), kInvalidArgument,
                    "swap: a is uint8[2, 3], which has 6 bytes, but at least 9 were sent"));
  EXPECT_TRUE(Fails(Start(2)->Feed("kee", {}), kInvalidArgument,
                    "a chunk is for 'kee', which the call does not declare; did you mean 'key'?"));
  const auto job = Start(2);
  ASSERT_TRUE(IsOk(job->Feed("a", Units(2, 0))));
  ASSERT_TRUE(IsOk(job->Feed("b", Units(1, 1))));
  EXPECT_TRUE(Fails(job->CloseInput(), kInvalidArgument,
                    "b is uint8[2, 5], which has 10 bytes, but only 5 were sent"));
}

TEST_F(EngineTest, OneInputMayRunAheadOnlyWithinTheBudget) {
  const auto job = Start(100000);
  EXPECT_TRUE(IsOk(job->Feed("a", Units(1000, 0))));
  EXPECT_GT(engine_->budget().reserved_bytes(), 3000);
  EXPECT_TRUE(Fails(job->Feed("a", Units(1000, 0)), kResourceExhausted,
                    "the sliced ones in step with each other"));
}

TEST_F(EngineTest, TellsTooBigFromBusy) {
  const Request long_row = {"dynamic_quant", {{"x", {DType::kFloat32, {1, kBudget}}}}};
  EXPECT_TRUE(Fails(engine_->Start(long_row, {}), kResourceExhausted, "use shorter rows"));
  std::vector<std::unique_ptr<Job>> jobs(4);
  for (std::unique_ptr<Job>& job : jobs) job = Start(1000);
  EXPECT_TRUE(Fails(engine_->Start(SwapRequest(1000), {}), kUnavailable, "try again"));
  jobs.pop_back();
  EXPECT_TRUE(IsOk(engine_->Start(SwapRequest(1000), {})));
}

TEST_F(EngineTest, ALargeUnitReservesItsCopyAndItsScratchToo) {
  const Request row = {"dequantize",
                       {{"x", {DType::kInt8, {1, 100}}}, {"scales", {DType::kFloat16, {1, 100}}}},
                       {{"col_block_size", int64_t{1}}}};
  const auto job = engine_->Start(row, {}).value();
  // The input as it came and as gathered, the scales as float32, and the output.
  EXPECT_GE(engine_->budget().reserved_bytes(), 2 * 300 + 400 + 400);
}

TEST_F(EngineTest, ACancelledJobKeepsItsMemoryUntilItsSlabsEnd) {
  ASSERT_TRUE(IsOk(FeedUnits(*Start(1000), 2 * kSlabUnits)));
  EXPECT_GT(engine_->budget().reserved_bytes(), 0);
  flaky_->ReleaseAll();
  EXPECT_EQ(engine_->budget().reserved_bytes(), 0);
}

TEST_F(EngineTest, ACancelledJobsSlabsAreMarkedAndNotRetried) {
  std::vector<bool> abandoned;
  flaky_->script.before = [&](const Launch&, const Slab& slab) {
    abandoned.push_back(slab.is_abandoned());
    return absl::UnimplementedError("no");
  };
  auto job = Start(1000);
  ASSERT_TRUE(IsOk(FeedUnits(*job, 2 * kSlabUnits)));
  flaky_->Release();
  job.reset();
  flaky_->Release();
  EXPECT_EQ(abandoned, std::vector({false, true}));
  EXPECT_EQ(steady_->held(), 1);
}

TEST_F(EngineTest, AQueuedJobStartsWhenMemoryIsFreed) {
  std::vector<std::unique_ptr<Job>> jobs(4);
  for (auto& job : jobs) job = Start(1000);
  int wakes = 0;
  const JobOptions options = {.on_progress = [&] { ++wakes; }, .may_queue = true};
  const auto job = engine_->Start(SwapRequest(1000), options).value();
  EXPECT_TRUE(job->queued());
  jobs.pop_back();
  EXPECT_FALSE(job->queued());
  EXPECT_EQ(wakes, 1);
}

TEST_F(EngineTest, AnAdmittedJobTakesItsUsualMessagesWhileOthersHoldTheRest) {
  const auto job = Start(1000, {.intake = {.message_bytes = 400}});
  Reservation others(engine_->budget());
  ASSERT_TRUE(IsOk(others.Resize(kBudget - engine_->budget().reserved_bytes())));
  EXPECT_TRUE(IsOk(job->Feed("a", Units(150, 0))));
  EXPECT_TRUE(Fails(job->Feed("a", Units(150, 0)), kUnavailable, "try again"));
}

TEST_F(EngineTest, ASmallChunkDoesNotKeepTheTransportsBuffer) {
  const auto job = Start(1000);
  const auto buffer = std::make_shared<std::string>(1000, 'x');
  ASSERT_TRUE(IsOk(job->Feed("a", absl::MakeCordFromExternal(*buffer, [buffer] {}))));
  EXPECT_EQ(buffer.use_count(), 1);
}

TEST_F(EngineTest, ReportsASlabThatEveryDeviceFails) {
  flaky_->script.before = steady_->script.before = [](const Launch&, const Slab&) {
    return absl::InternalError("trap");
  };
  const auto job = Start(1);
  ASSERT_TRUE(IsOk(FeedUnits(*job, 1)));
  flaky_->Release();
  steady_->Release();
  EXPECT_TRUE(Fails(job->TakeResult(), kUnavailable,
                    "swap: no device could finish the work; npu:0: trap; cpu: trap"));
}

TEST(MemoryBudget, ServesItsQueueInOrderExceptForTinyRequests) {
  MemoryBudget budget(10240);
  std::string granted;
  const auto acquire = [&](char name, int64_t bytes) {
    auto reservation = std::make_unique<Reservation>(budget);
    EXPECT_TRUE(IsOk(reservation->Acquire(bytes, 0, [&granted, name] { granted += name; })));
    return reservation;
  };
  auto running = acquire('r', 6000);
  auto leaver = acquire('l', 9000);
  const auto behind = acquire('b', 1000);
  const auto large = acquire('L', 9000);
  EXPECT_TRUE(behind->queued());
  EXPECT_FALSE(acquire('t', 10)->queued());
  EXPECT_EQ(budget.queue_length(), 3);
  leaver.reset();
  EXPECT_EQ(granted, "b");
  running.reset();
  EXPECT_EQ(granted, "bL");
  EXPECT_EQ(budget.reserved_bytes(), 10000);
}

TEST(MemoryBudget, QueuesNeitherWhatCannotFitNorMoreThanItHasRoomFor) {
  MemoryBudget budget(100);
  Reservation running(budget), first(budget), second(budget);
  ASSERT_TRUE(IsOk(running.Resize(100)));
  EXPECT_TRUE(Fails(first.Acquire(101, 0, [] {}), kResourceExhausted, "budget is 100 B"));
  EXPECT_TRUE(IsOk(first.Acquire(50, MemoryBudget::kQueueBytes, [] {})));
  EXPECT_TRUE(Fails(second.Acquire(50, 1, [] {}), kUnavailable, "try again"));
}

TEST(MemoryBudget, ALongQueueOfRequestsThatFinishAtOnceDrains) {
  MemoryBudget budget(1);
  std::vector<std::optional<Reservation>> line(100'000);
  for (std::optional<Reservation>& one : line)
    ASSERT_TRUE(IsOk(one.emplace(budget).Acquire(1, 0, [&one] { one.reset(); })));
  line.front().reset();
  EXPECT_EQ(budget.queue_length(), 0);
  EXPECT_EQ(budget.reserved_bytes(), 0);
}

TEST(MemoryBudget, IsNeverOverdrawnByManyThreads) {
  MemoryBudget budget(100);
  std::vector<std::jthread> threads(8);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&budget] {
      for (int i = 0; i < 500; ++i) {
        const auto granted = std::make_shared<Progress>();
        Reservation reservation(budget);
        ASSERT_TRUE(IsOk(reservation.Acquire(20 + i % 50, 1, [granted] { granted->Signal(); })));
        if (i % 3 > 0 && reservation.queued()) granted->Wait();
        ASSERT_LE(budget.reserved_bytes(), 100);
      }
    });
  }
  threads.clear();
  EXPECT_EQ(budget.reserved_bytes(), 0);
}

TEST(Patience, RunsOutForAStallOrACrawlAndCannotBeSavedUp) {
  const auto seconds_borne = [](int64_t head_start, int64_t bytes_per_second) {
    Patience patience(absl::Seconds(30), 1000);
    patience.Earn(head_start);
    patience.Spend(absl::ZeroDuration());
    int seconds = 1;
    for (; seconds < 1000; ++seconds) {
      patience.Earn(bytes_per_second);
      if (!patience.Spend(absl::Seconds(1))) break;
    }
    return seconds;
  };
  EXPECT_EQ(seconds_borne(0, 0), 30);
  EXPECT_EQ(seconds_borne(kGiB, 0), 30);
  EXPECT_EQ(seconds_borne(0, 500), 60);
  EXPECT_EQ(seconds_borne(0, 1000), 1000);
}

}  // namespace
}  // namespace quantd::test
