// What only the stand-in can bring about: calls that fail, several GPUs, and one that is lost.
#include <chrono>
#include <utility>

#include "device/cpu/cpu_device.h"
#include "device/cuda/cuda_device.h"
#include "gtest/gtest.h"
#include "runtime/engine.h"
#include "runtime/self_test/self_test.h"
#include "tests/conformance/cases.h"
#include "tests/conformance/compare.h"
#include "tests/device/cuda/on_gpu.h"
#include "tests/device/cuda/stand_in/control.h"
#include "tests/support/status_matchers.h"

namespace quantd::test {
namespace {

using enum DType;
using namespace cuda_stand_in;

class StandIn : public testing::Test {
 protected:
  void TearDown() override {
    RestoreGpus();
    HideLibraries(false);
    EXPECT_EQ(LiveObjects(), objects_before_);
  }

  absl::Status Matches(const OpCall& call, const absl::StatusOr<Tensors>& got) {
    return got.ok() ? MatchBytes(call, RunOp(*cpu_, call).value(), *got) : got.status();
  }

  OpCall Flat(int64_t m, int64_t n, const char* y) {
    return {"flat_quant",
            {{"x", draw_.Multiples({kFloat16, {2, m, n}}, 3)},
             {"kronecker_p1", draw_.Permutation(kFloat16, m)},
             {"kronecker_p2", draw_.Permutation(kFloat16, n)},
             {"group_list", RepeatCodes({kInt64, {1}}, {1})}},
            {{"dtype", y}}};
  }

  // Between them they reach every call that runs a slab.
  Calls CallsOfEachRoute() {
    const Tensor x = draw_.Normal({kFloat16, {5, 96}});
    const Tensor ragged = draw_.Normal({kFloat32, {3, 2002}});
    return {
        {"quantize", {{"x", x}, {"scales", draw_.Scales({kFloat32, {96}})}}, {{"dtype", "int8"}}},
        {"dtype_cast", {{"x", x}}, {{"dtype", "float16"}}},
        {"dynamic_mx_quant", {{"x", x}}},
        {"dynamic_quant", {{"x", draw_.Normal({kFloat32, {1, 8192}})}}},
        {"dynamic_quant", {{"x", ragged}}},
        {"dynamic_block_quant", {{"x", ragged}}},
        Flat(3, 64, "int4"),
        Flat(5, 6, "float4_e2m1")};
  }

  // Calibrating on a stream, as other tests do, keeps pinned memory until the process ends.
  const int64_t objects_before_ = LiveObjects();
  Draw draw_{11};
  const std::unique_ptr<Device> cpu_ = MakeCpuDevice(1);
};

TEST_F(StandIn, WhicheverCallFailsIsReportedAndTheGpuRecovers) {
  for (const OpCall& call : CallsOfEachRoute()) {
    for (const cudaError_t error : {cudaErrorUnknown, cudaErrorMemoryAllocation}) {
      int failures = 0;
      for (int64_t skipped = 0;; ++skipped) {
        SCOPED_TRACE(testing::Message() << Describe(call) << ", call " << skipped << ", " << error);
        const auto gpu = OpenFirstGpu({.lanes = 1, .part_bytes = 1000}).value();
        FailCall(skipped, error);
        const absl::StatusOr<Tensors> got = RunOp(*gpu, call);
        if (CancelFailure()) {
          ASSERT_EQ(Matches(call, got), absl::OkStatus());
          break;
        }
        ++failures;
        // An allocation is tried again once the pool has given up its cache.
        const bool lacked_memory = error == cudaErrorMemoryAllocation;
        if (lacked_memory && got.ok()) {
          ASSERT_EQ(Matches(call, got), absl::OkStatus());
        } else {
          ASSERT_TRUE(Fails(got, absl::StatusCode::kUnavailable, cudaGetErrorName(error)));
        }
        if (!lacked_memory) {
          ASSERT_EQ(gpu->Reset(), absl::OkStatus());
        }
        ASSERT_EQ(Matches(call, RunOp(*gpu, call)), absl::OkStatus());
      }
      EXPECT_GE(failures, 3);
    }
  }
}

// Its Gram matrix is diagonal, so every device has the same factor.
OpCall SmallCalibration(Draw& draw) {
  return {"calibrated_quant",
          {{"x", draw.Normal({kFloat16, {2, 4}})},
           {"gram", Repeat({kFloat32, {4, 4}}, {1, 0, 0, 0, 0})}},
          {{"dtype", "int4"}, {"col_block_size", int64_t{2}}, {"damping", 3.0}}};
}

// Both factors are decoded.
OpCall SmallProduct(Draw& draw) {
  return {"quant_matmul",
          {{"x1", draw.Bits({kInt8, {3, 10}})},
           {"x2", draw.Bits({kInt4, {10, 6}})},
           {"scale", draw.Scales({kFloat32, {6}})}}};
}

TEST_F(StandIn, WhicheverCallFailsAroundALibraryIsReportedAndTheGpuRecovers) {
  for (const auto& [call, least_calls] :
       {std::pair(SmallCalibration(draw_), 50), {SmallProduct(draw_), 12}}) {
    for (const cudaError_t error : {cudaErrorUnknown, cudaErrorMemoryAllocation}) {
      int64_t skipped = 0;
      for (bool has_failed = true; has_failed; ++skipped) {
        SCOPED_TRACE(testing::Message() << call.op << ", call " << skipped << ", " << error);
        const auto gpu = OpenFirstGpu({.lanes = 1, .part_bytes = 1000}).value();
        FailCall(skipped, error);
        const absl::StatusOr<Tensors> got = RunOp(*gpu, call);
        has_failed = !CancelFailure();
        if (has_failed && error == cudaErrorUnknown) {
          ASSERT_TRUE(absl::IsUnavailable(got.status())) << got.status();
          ASSERT_EQ(gpu->Reset(), absl::OkStatus());
        } else if (!absl::IsUnavailable(got.status())) {
          ASSERT_EQ(Matches(call, got), absl::OkStatus());
        }
        ASSERT_EQ(Matches(call, RunOp(*gpu, call)), absl::OkStatus());
      }
      EXPECT_GT(skipped, least_calls);
    }
  }
}

TEST_F(StandIn, WithoutTheLibrariesTheCpuDoesTheirWork) {
  HideLibraries(true);
  Devices devices = OpenCudaDevices({.lanes = 1}).value();
  devices.push_back(MakeCpuDevice(1));
  Engine engine(std::move(devices));
  for (const OpCall& call : {SmallCalibration(draw_), SmallProduct(draw_)}) {
    EXPECT_EQ(Matches(call, RunOp(engine, call)), absl::OkStatus());
    EXPECT_TRUE(Fails(RunOp(engine, call, {}, "cuda"), absl::StatusCode::kFailedPrecondition,
                      "cuBLAS is hidden"));
  }
}

TEST_F(StandIn, WhicheverCallFailsOpeningGivesTheReasonOrTheOtherGpu) {
  const OpCall call = CallsOfEachRoute().front();
  int left_out = 0;
  for (int64_t skipped = 0;; ++skipped) {
    FailCall(skipped, cudaErrorUnknown);
    const absl::StatusOr<Devices> gpus = OpenCudaDevices({.lanes = 2});
    if (CancelFailure()) break;
    if (!gpus.ok()) {
      EXPECT_TRUE(absl::IsNotFound(gpus.status())) << gpus.status();
      continue;
    }
    ++left_out;
    ASSERT_EQ(gpus->size(), 1) << "call " << skipped;
    EXPECT_EQ(Matches(call, RunOp(*gpus->front(), call)), absl::OkStatus());
  }
  EXPECT_GE(left_out, 2);
}

// One part uploads them, and its lane's stream orders nothing on another lane.
TEST_F(StandIn, EveryLaneSeesTheResidentInputs) {
  const auto gpu = OpenFirstGpu({.lanes = 8, .part_bytes = 4 * kKiB}).value();
  for (int trial = 0; trial < 50; ++trial) {
    const OpCall call = {
        "quantize",
        {{"x", draw_.Normal({kFloat16, {32, 512}})}, {"scales", draw_.Scales({kFloat32, {512}})}},
        {{"dtype", "int8"}}};
    ASSERT_EQ(Matches(call, RunOp(*gpu, call)), absl::OkStatus());
  }
}

TEST_F(StandIn, AGpuThatIsTooOldIsLeftOut) {
  SetComputeCapability(0, 7, 5);
  const Devices gpus = OpenCudaDevices().value();
  ASSERT_EQ(gpus.size(), 1);
  EXPECT_EQ(gpus[0]->info().name, "cuda:1");
  SetComputeCapability(1, 7, 0);
  EXPECT_TRUE(Fails(OpenCudaDevices(), absl::StatusCode::kNotFound, "sm_70 is older than sm_80"));
}

TEST_F(StandIn, EachGpuRunsEveryRoute) {
  const Devices gpus = OpenCudaDevices().value();
  ASSERT_EQ(gpus.size(), 2);
  Calls calls = CallsOfEachRoute();
  calls.push_back(Flat(112, 128, "int4"));  // Each GPU must be asked for so much shared memory.
  calls.push_back(SmallCalibration(draw_));
  calls.push_back(SmallProduct(draw_));
  for (const OpCall& call : calls) {
    for (const auto& gpu : gpus) EXPECT_EQ(Matches(call, RunOp(*gpu, call)), absl::OkStatus());
  }
}

TEST_F(StandIn, ALostGpuCostsNoCallAndReturnsOnlyOnceItWorks) {
  Engine engine(OpenCudaDevices({.lanes = 4}).value(),
                {.window = {.slab_bytes = 4 * kKiB},
                 .pool = {.examiner = AdmissionSelfTest, .probe_delay = std::chrono::hours(1)}});
  const auto report = [&](int ordinal) { return engine.pool().Report().at(ordinal); };
  const OpCall call = {"dynamic_quant", {{"x", draw_.Normal({kBFloat16, {512, 512}})}}};
  // The second GPU gets a slab only while the first is busy, which one call may never find it.
  for (int i = 0; i < 100 && report(1).slabs_done == 0; ++i)
    ASSERT_EQ(Matches(call, RunOp(engine, call)), absl::OkStatus());
  EXPECT_GT(report(0).slabs_done, 0);
  EXPECT_GT(report(1).slabs_done, 0);

  const int64_t done_before = report(0).slabs_done;
  LoseGpu(0, /*launches=*/8);  // More than it has lanes, so that it is lost within the call.
  EXPECT_EQ(Matches(call, RunOp(engine, call)), absl::OkStatus());
  EXPECT_GT(report(0).slabs_done, done_before);
  engine.pool().Probe();
  EXPECT_TRUE(report(0).quarantined);
  EXPECT_FALSE(report(1).quarantined);
  EXPECT_TRUE(Fails(RunOp(engine, call, {}, "cuda:0"), absl::StatusCode::kUnavailable,
                    "cudaErrorECCUncorrectable"));

  RestoreGpus();
  engine.pool().Probe();
  EXPECT_EQ(Matches(call, RunOp(engine, call, {}, "cuda:0")), absl::OkStatus());
}

}  // namespace
}  // namespace quantd::test
