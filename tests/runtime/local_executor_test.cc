// The two ways of running an operator in the caller's process.
#include "runtime/local_executor.h"

#include <cstring>
#include <ctime>
#include <functional>
#include <future>
#include <set>
#include <thread>

#include "gtest/gtest.h"
#include "runtime/engine.h"
#include "runtime/in_place.h"
#include "tests/conformance/calibration_cases.h"
#include "tests/conformance/cases.h"
#include "tests/conformance/compare.h"
#include "tests/support/scripted_device.h"
#include "tests/support/status_matchers.h"

namespace quantd::test {
namespace {

using enum absl::StatusCode;

Call CallOf(const OpCall& op_call) {
  Call call = {.op = op_call.op, .attributes = op_call.attributes};
  for (const auto& [name, tensor] : op_call.inputs)
    call.inputs.push_back(Input::FromTensor(name, tensor));
  return call;
}

absl::StatusOr<Tensors> InPlace(
    Engine& engine, OpCall call, const std::function<bool()>& go_on = [] { return true; }) {
  const Request request = RequestOf(call);
  const PlannedRequest planned = engine.registry().PlanRequest(request).value();
  std::vector<const void*> inputs;
  for (auto& [name, tensor] : call.inputs) inputs.push_back(tensor.bytes.Flatten().data());
  Tensors results;
  std::vector<void*> outputs;
  for (const auto& [name, spec] : planned.NamedOutputs()) {
    const Buffer bytes = Buffer::Allocate(spec.num_bytes());
    std::memset(bytes.data(), 0xA5, bytes.size());
    results[name] = {spec, bytes.Share()};
    outputs.push_back(bytes.data());
  }
  const absl::Status status = RunInPlace(engine.pool(), request, planned, inputs, outputs, go_on);
  return status.ok() ? absl::StatusOr<Tensors>(results) : status;
}

OpCall Copying(int64_t bytes) {
  const Tensor x = {{DType::kUint8, {bytes}}, absl::Cord(std::string(bytes, 'x'))};
  return {"dtype_cast", {{"x", x}}, {{"dtype", "uint8"}}};
}

class ScriptedExecutorTest : public testing::Test {
 protected:
  ScriptedExecutorTest() {
    Devices devices;
    npu_ = &AddScripted(devices, "npu:0");
    cpu_ = &AddScripted(devices, "cpu");
    engine_ = std::make_shared<Engine>(std::move(devices), EngineOptions{64 * kMiB});
  }

  void AwaitHeld() const {
    while (npu_->held() == 0) std::this_thread::yield();
  }

  ScriptedDevice* npu_;
  ScriptedDevice* cpu_;
  std::shared_ptr<Engine> engine_;
};

TEST(LocalExecutor, GivesEveryOperatorsBytesStreamedAndInPlace) {
  const LocalExecutor executor = LocalExecutor::Open({.devices = {"cpu"}}).value();
  std::set<std::string> tried;
  for (const Calls& calls :
       {RandomCalls(7), EmptyAndScalarTensors(), LargeTensors(), Amax(), AsymmetricBlocks(),
        CastCarriers(), CalibrationCalls(), MatmulOfFloats(), MxLayouts()}) {
    for (const OpCall& call : calls) {
      const Tensors wanted = RunOp(executor.engine(), call).value();
      EXPECT_TRUE(IsOk(MatchBytes(call, wanted, executor.Run(CallOf(call)).value().outputs)));
      EXPECT_TRUE(IsOk(MatchBytes(call, wanted, InPlace(executor.engine(), call).value())));
      tried.insert(call.op);
    }
  }
  for (const Op& op : executor.engine().registry().ops())
    EXPECT_TRUE(tried.contains(std::string(op.schema.name))) << op.schema.name << " has no cases";
}

TEST(LocalExecutor, ALongSolveLetsOtherCallsPassAndCanBeCancelled) {
  Devices devices;
  devices.push_back(MakeCpuDevice(1));
  Engine engine(std::move(devices), EngineOptions());
  const OpCall solve = EndlessSolve();
  // Too large for the caller's own thread to take.
  const OpCall other = Copying(32 * kMiB);
  // Unlike the time on the wall, this does not depend on what else the machine is doing.
  const std::clock_t start = std::clock();
  const auto call_and_cancel = [&] {
    EXPECT_TRUE(IsOk(InPlace(engine, other)));
    return false;
  };
  EXPECT_EQ(InPlace(engine, solve, call_and_cancel).status().code(), kCancelled);
  EXPECT_LT(std::clock() - start, kEndlessSolveCpuSeconds * CLOCKS_PER_SEC / 2);
}

TEST_F(ScriptedExecutorTest, DataThatIsRefusedFaultsNoDeviceAndGoesNowhereElse) {
  npu_->script.before = [](const Launch&, const Slab&) {
    return absl::InvalidArgumentError("x is singular");
  };
  cpu_->script.before = [](const Launch&, const Slab&) { return absl::InternalError("retried"); };
  EXPECT_TRUE(Fails(LocalExecutor(engine_).Run(CallOf(Copying(8))), kInvalidArgument,
                    "dtype_cast: x is singular"));
  EXPECT_TRUE(Fails(InPlace(*engine_, Copying(8)), kInvalidArgument, "dtype_cast: x is singular"));
  for (const DeviceReport& report : engine_->pool().Report()) EXPECT_FALSE(report.quarantined);
}

TEST_F(ScriptedExecutorTest, AFailedCallReturnsOnlyOnceItsSlabsHaveEnded) {
  npu_->script.hold = true;
  Call call = CallOf(Copying(2 * kMiB));
  call.inputs[0].read = [read = call.inputs[0].read](int64_t offset, int64_t size) {
    return offset == 0 ? read(offset, size) : absl::DataLossError("the file is gone");
  };
  auto running = std::async(std::launch::async, [&] { return LocalExecutor(engine_).Run(call); });
  AwaitHeld();
  EXPECT_EQ(running.wait_for(std::chrono::milliseconds(50)), std::future_status::timeout);
  npu_->ReleaseAll();
  EXPECT_TRUE(Fails(running.get(), kDataLoss, "the file is gone"));
  EXPECT_EQ(engine_->budget().reserved_bytes(), 0);
}

TEST_F(ScriptedExecutorTest, CallsWaitForMemoryUntilTheirTimeout) {
  const LocalExecutor executor(engine_);
  Reservation others(engine_->budget());
  ASSERT_TRUE(IsOk(others.Resize(64 * kMiB)));
  Call call = CallOf(Copying(kMiB));
  call.timeout = absl::Milliseconds(1);
  EXPECT_EQ(executor.Run(call).status().code(), kDeadlineExceeded);

  call.timeout = absl::InfiniteDuration();
  auto waiting = std::async(std::launch::async, [&] { return executor.Run(call); });
  while (engine_->budget().queue_length() == 0) std::this_thread::yield();
  ASSERT_TRUE(IsOk(others.Resize(0)));
  EXPECT_EQ(waiting.get().value().outputs.at("y").bytes, std::string(kMiB, 'x'));
}

TEST_F(ScriptedExecutorTest, ACallInPlaceCanBeCancelled) {
  npu_->script.hold = true;
  npu_->script.before = [](const Launch&, const Slab& slab) {
    while (!slab.is_abandoned()) std::this_thread::yield();
    return absl::OkStatus();
  };
  auto running = std::async(std::launch::async,
                            [&] { return InPlace(*engine_, Copying(8), [] { return false; }); });
  AwaitHeld();
  npu_->ReleaseAll();
  EXPECT_EQ(running.get().status().code(), kCancelled);
}

struct Unheard {};
Partition PartitionOf(const Unheard& /*c*/) { return {1, {}, {Slicing::Even(DType::kUint8, 1)}}; }
std::string KindOf(const Unheard& /*c*/) { return "something new"; }

TEST(Device, DeclinesWhatIsNotInItsTable) {
  EXPECT_TRUE(Fails(MakeCpuDevice(1)->Claim(MakeLaunch(Unheard())), kUnimplemented,
                    "no kernel for 'something new'"));
}

}  // namespace
}  // namespace quantd::test
