#include "device/cuda/cuda_device.h"

#include <array>
#include <chrono>
#include <future>
#include <memory>
#include <string>
#include <thread>
#include <utility>

#include "gtest/gtest.h"
#include "runtime/self_test/self_test.h"
#include "tests/conformance/compare.h"
#include "tests/conformance/conformance.h"
#include "tests/device/cuda/on_gpu.h"

namespace quantd::test {
namespace {

INSTANTIATE_TEST_SUITE_P(
    Cuda, Conformance,
    testing::Values(Subject{.name = "cuda", .make = [] { return OpenFirstGpu(); }},
                    // Residents and units then pass through the staging memory in several rounds.
                    Subject{.name = "small_parts",
                            .make = [] { return OpenFirstGpu({.lanes = 3, .part_bytes = 3000}); }}),
    testing::PrintToStringParamName());

// One row of 127s, which dynamic_quant leaves as they are.
class Row {
 public:
  explicit Row(int64_t columns)
      : launch_(std::make_shared<Launch>(
            PlanOf({"dynamic_quant", {{"x", {{DType::kFloat32, {1, columns}}}}}}).launch)),
        y_(Buffer::Allocate(columns)) {
    const absl::Cord piece = Repeat({DType::kFloat32, {kKiB}}, {127}).bytes;
    for (int64_t i = 0; i < columns; i += kKiB) x_.Append(piece);
    std::fill_n(y_.data(), y_.size(), 0);
  }

  // Destroys the kernel within its callback, as the pool may.
  absl::Status RunOn(Device& device) {
    std::unique_ptr<Kernel> kernel = device.Prepare(launch_).value();
    const auto result = std::make_shared<std::promise<absl::Status>>();
    kernel->Submit({.num_units = 1, .inputs = {x_}, .outputs = {y_, Buffer::Allocate(4)}},
                   [&kernel, result](absl::Status status) {
                     kernel.reset();
                     result->set_value(std::move(status));
                   });
    return result->get_future().get();
  }

  bool IsAll(uint8_t code) const {
    return y_.Share() == std::string(y_.size(), static_cast<char>(code));
  }

 private:
  std::shared_ptr<const Launch> launch_;
  absl::Cord x_;
  Buffer y_;
};

TEST(CudaDevice, DescribesItselfAndItsMemory) {
  const auto gpu = OpenFirstGpu().value();
  EXPECT_EQ(gpu->info().name, "cuda:0");
  EXPECT_TRUE(gpu->info().exact);
  EXPECT_EQ(OpenFirstGpu({.lanes = 5}).value()->info().slabs_to_fill, 10);
  EXPECT_EQ(gpu->memory_use().used_bytes, 0);
  ASSERT_EQ(Row(kKiB).RunOn(*gpu), absl::OkStatus());
  EXPECT_GT(gpu->memory_use().used_bytes, 0);
  EXPECT_GT(gpu->memory_use().total_bytes, gpu->memory_use().used_bytes);
}

TEST(CudaDevice, PassesTheSelfTestThatAdmitsIt) {
  const Findings findings = AdmissionSelfTest(*OpenFirstGpu().value()).value();
  EXPECT_FALSE(findings.empty());
  for (const auto& [kind, finding] : findings) EXPECT_EQ(finding.verdict, absl::OkStatus()) << kind;
}

TEST(CudaDevice, ServesManyCallersAtOnce) {
  const auto gpu = OpenFirstGpu().value();
  const Calls calls = RandomCalls(/*seed=*/5);
  std::array<std::jthread, 8> callers;
  for (size_t first = 0; first < callers.size(); ++first) {
    callers[first] = std::jthread([&, first, step = callers.size()] {
      for (size_t i = first; i < calls.size(); i += step) {
        const absl::StatusOr<Tensors> got = RunOp(*gpu, calls[i], {.slab_bytes = 500});
        if (absl::IsFailedPrecondition(got.status())) continue;
        EXPECT_EQ(got.ok() ? MatchReference(calls[i], *got, true) : got.status(), absl::OkStatus());
      }
    });
  }
}

TEST(CudaDeviceFault, LackOfMemoryPassesWithoutAReset) {
  // Under a sanitizer, the stand-in takes longer over this row than a GPU is usually given.
  const auto gpu = OpenFirstGpu({.lanes = 1, .timeout = std::chrono::hours(1)}).value();
  Row row(64 * kMiB);
  {
    size_t free = 0;
    size_t total = 0;
    Require(cudaMemGetInfo(&free, &total));
    const auto nearly_all = AllocateOnGpu(static_cast<int64_t>(free) - 200 * kMiB);
    EXPECT_EQ(row.RunOn(*gpu).code(), absl::StatusCode::kResourceExhausted);
  }
  EXPECT_EQ(row.RunOn(*gpu), absl::OkStatus());
  EXPECT_TRUE(row.IsAll(127));
}

TEST(CudaDeviceFault, AHangEndsInTimeAndLeavesTheSlabAlone) {
  const auto gpu = OpenFirstGpu({.lanes = 1, .timeout = std::chrono::milliseconds(300)}).value();
  ASSERT_EQ(Row(kKiB).RunOn(*gpu), absl::OkStatus());

  // Work on the default stream holds up every other stream.
  std::promise<void> release;
  std::future<void> released = release.get_future();
  Require(cudaLaunchHostFunc(
      nullptr, [](void* future) { static_cast<std::future<void>*>(future)->wait(); }, &released));
  Row row(kKiB);
  EXPECT_EQ(row.RunOn(*gpu).code(), absl::StatusCode::kDeadlineExceeded);
  EXPECT_EQ(gpu->Reset().code(), absl::StatusCode::kDeadlineExceeded);

  release.set_value();
  Require(cudaDeviceSynchronize());
  EXPECT_TRUE(row.IsAll(0));
  EXPECT_FALSE(row.RunOn(*gpu).ok()) << "it needs a reset first";
  EXPECT_EQ(gpu->Reset(), absl::OkStatus());
  EXPECT_EQ(row.RunOn(*gpu), absl::OkStatus());
  EXPECT_TRUE(row.IsAll(127));
}

}  // namespace
}  // namespace quantd::test
