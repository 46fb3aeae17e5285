// The other tests rely on the stand-in to notice mistakes. These make them, to show that it does.
#include <cstdlib>

#include "device/ascend/cann/cann.h"
#include "device/ascend/npu.h"
#include "device/ascend/recipes/recipe.h"
#include "gmock/gmock.h"
#include "tests/device/ascend/fixture.h"

namespace quantd::test {
namespace {

using namespace ascend;

// One NPU, driven by hand.
struct Bench {
  Bench() {
    cann->set_device.call(0);
    cann->create_context.call(&context, 0);
    cann->create_stream.call(&stream);
    cann->allocate.call(&memory, 1024, AclPages::kHugeFirst);
  }

  AclTensor* Describe(DType dtype, int64_t offset) const {
    const int64_t length = 16;
    const int64_t stride = 1;
    return cann->create_tensor.call(&length, 1, AclTypeOf(dtype), &stride, 0, AclFormat::kNd,
                                    &length, 1, static_cast<char*>(memory) + offset);
  }
  Planned PlanCast(DType to = DType::kFloat16, int64_t offset = 512) const {
    return cann->cast.Plan(Describe(DType::kFloat32, 0), AclTypeOf(to), Describe(to, offset));
  }
  void Launch(const Planned& planned) const {
    planned.launch.call(nullptr, 0, planned.executor, stream);
  }

  std::shared_ptr<const Cann> cann = Cann::Load().value();
  AclContext context = nullptr;
  AclStream stream = nullptr;
  void* memory = nullptr;
};

TEST(StandInDeathTest, EndsTheProcessOnMisuse) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  ConfigureStandIn(kA2);
  const std::pair<const char*, void (*)(Bench&)> mistakes[] = {
      {"", [](Bench& b) { *static_cast<volatile char*>(b.memory) = 0; }},
      {"an allocation leaked", [](Bench& b) { b.cann.reset(); }},
      {"a tensor leaked",
       [](Bench& b) {
         b.Describe(DType::kInt8, 0);
         b.cann.reset();
       }},
      {"executor is used twice",
       [](Bench& b) {
         const Planned planned = b.PlanCast();
         b.Launch(planned);
         b.Launch(planned);
       }},
      {"freed while a queued task uses it",
       [](Bench& b) {
         stand_in::SetFault(0, stand_in::Fault::kHang);
         b.Launch(b.PlanCast());
         b.cann->free.call(b.memory);
       }},
      {"overlap, with their padding", [](Bench& b) { b.PlanCast(DType::kFloat16, 64); }},
      {"not within pinned memory",
       [](Bench& b) {
         alignas(64) const char pageable[64] = {};
         b.cann->copy.call(b.memory, 64, pageable, 64, AclCopy::kToDevice, b.stream);
       }},
  };
  for (const auto& [message, make] : mistakes) {
    const auto run = [make = make] {
      Bench& bench = *new Bench;  // Kept, so that nothing but the mistake ends the process.
      make(bench);
    };
    EXPECT_DEATH(run(), message);
  }
}

TEST(StandInDeathTest, RefusesWhatTheChipLacks) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  ConfigureStandIn(kA2);
  const auto run = [] {
    const Bench bench;
    const bool refused = bench.PlanCast(DType::kHiFloat8).code == 161002 &&
                         bench.Describe(DType::kInt8, 8) == nullptr;
    std::_Exit(refused ? static_cast<int>(stand_in::ReadLedger().refusals.size()) : 0);
  };
  EXPECT_EXIT(run(), testing::ExitedWithCode(2), "");
}

// The scales that one thread gets for a token of sevens, with clip ratios of 1 and then 0.5.
std::vector<float> ScalesOfTwoClipRatios(const std::shared_ptr<const Cann>& cann) {
  Npu npu(cann, 0, 1, std::chrono::seconds(1));
  EXPECT_EQ(npu.Open(), absl::OkStatus());
  std::vector<float> scales;
  for (const float clip_ratio : {1.0F, 0.5F}) {
    const Computation c = quantd::FlatQuant{.tokens = 1,
                                            .rows = 1,
                                            .columns = 2,
                                            .active_tokens = 1,
                                            .clip_ratio = clip_ratio,
                                            .left = {1},
                                            .right = {1, 0, 0, 1}};
    const Slab slab = {0,
                       1,
                       {Repeat({DType::kBFloat16, {2}}, {7}).bytes},
                       {Buffer::Allocate(1), Buffer::Allocate(4)}};
    const Recipe recipe = RecipeFor(c, {*cann, *FindChip(kA2)}).value();
    EXPECT_EQ(npu.Run(0, recipe(slab)), absl::OkStatus());
    scales.push_back(ToFloats({{DType::kFloat32, {1}}, slab.outputs[1].Share()})[0]);
  }
  EXPECT_EQ(npu.Close(), absl::OkStatus());
  return scales;
}

TEST(StandIn, ItsLaunchCacheOverlooksTheClipRatio) {
  ConfigureStandIn(kA2);
  const std::shared_ptr<const Cann> cann = Cann::Load().value();
  EXPECT_THAT(ScalesOfTwoClipRatios(cann), testing::ElementsAre(1, 0.5));

  cann->finalize.call();
  unsetenv("DISABLE_L2_CACHE");
  cann->init.call(nullptr);
  EXPECT_THAT(ScalesOfTwoClipRatios(cann), testing::ElementsAre(1, 1));
}

}  // namespace
}  // namespace quantd::test
