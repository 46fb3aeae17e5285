// Which matrix products each chip runs, and how their weights reach it.
#include <set>

#include "gmock/gmock.h"
#include "ops/registry.h"
#include "runtime/self_test/self_test.h"
#include "tests/device/ascend/fixture.h"

namespace quantd::test {
namespace {

using enum DType;
using Chips = std::set<std::string>;

using Products = AscendTest;

struct Case {
  const char* why;
  OpCall call;
  Chips chips;  // Those that run it.
};

OpCall InBlocks(int64_t rows, int64_t group_m, int64_t group_k) {
  const auto scales = [&](int64_t bands) {
    return Draw(1).Multiples({kFloat32, {bands, CeilDiv(136, group_k)}}, 3, 0.25);
  };
  return With(Matmul({kFloat8E4M3, {rows, 136}}, 4, kBFloat16),
              {{"pertoken_scale", scales(CeilDiv(rows, group_m))}, {"scale", scales(1)}},
              {{"group_m", group_m}, {"group_n", int64_t{128}}, {"group_k", group_k}});
}

std::vector<Case> Cases() {
  const Chips none;
  const Chips only_950 = {k950};
  const Chips from_a2 = {kA2, k950};
  const auto of = [](DType x, DType y) { return Matmul({x, {5, 64}}, 8, y); };
  const auto one = [](float value) { return Repeat({kFloat32, {1}}, {value}); };
  const OpCall w8a8 = ByToken(of(kInt8, kBFloat16));
  const OpCall mx = InMxBlocks(of(kFloat4E2M1, kFloat32));
  const OpCall batched = ByToken(Matmul({kInt8, {2, 520, 8}}, 4, kFloat16, /*transposed=*/false));
  Draw draw(2);
  return {
      {"W8A8", With(w8a8, {{"bias", draw.Normal({kFloat16, {8}})}}), from_a2},
      {"W8A8 to float32", ByToken(of(kInt8, kFloat32)), none},
      {"W4A4", ByToken(of(kInt4x8, kFloat16)), from_a2},
      {"W4A8", With(w8a8, {{"x2", draw.Bits({kInt4, {8, 64}})}}), none},
      {"plain sums", With(of(kInt8, kInt32), {{"bias", draw.Multiples({kInt32, {8}}, 999)}}),
       from_a2},
      {"one scale, with all its bits", With(of(kInt8, kFloat16), {{"scale", one(1.0009F)}}),
       from_a2},
      {"a single column", ByToken(Matmul({kInt8, {5, 64}}, 1, kFloat16)), none},
      {"a scale near the subnormals", With(w8a8, {{"scale", one(1e-37F)}}), none},
      {"a result that overflows", With(of(kInt8, kFloat16), {{"scale", one(60000)}}), none},
      {"a bias for each batch", With(batched, {{"bias", draw.Normal({kFloat32, {2, 1, 4}})}}),
       from_a2},
      {"a weight for each batch", With(batched, {{"x2", draw.Bits({kInt8, {2, 8, 4}})}}), from_a2},
      {"very long rows", Matmul({kInt8, {1, 65536}}, 2, kInt32), only_950},

      {"packed scales", Packed(of(kInt8, kFloat16)), from_a2},
      {"packed scales to bfloat16", Packed(of(kInt8, kBFloat16)), only_950},
      {"packed scales with ties and an odd offset", Packed(of(kInt8, kInt8), 0.5, -127), from_a2},
      {"an offset that undoes saturation", Packed(of(kInt8, kInt8), 8, -200), none},
      {"words that are only a float's bits",
       With(of(kInt8, kInt8), {{"scale", RepeatCodes({kInt64, {8}}, {0x3F000123})}}), from_a2},
      {"packed scales and scales by token", Packed(w8a8), none},
      {"int8 results from float scales", With(of(kInt8, kInt8), {{"scale", one(0.1F)}}), none},

      {"FP8",
       With(ByToken(of(kFloat8E4M3, kFloat32)),
            {{"x2", draw.Multiples({kFloat8E5M2, {8, 64}}, 3)}}),
       only_950},
      {"HiFloat8", With(Packed(of(kHiFloat8, kFloat16)), {{"bias", draw.Normal({kFloat32, {8}})}}),
       only_950},
      {"blocks", InBlocks(5, 1, 128), only_950},
      {"blocks that straddle slabs", InBlocks(520, 100, 128), only_950},
      {"short blocks", InBlocks(5, 1, 64), none},
      {"blocks and a bias", With(InBlocks(5, 1, 128), {{"bias", draw.Normal({kFloat32, {4}})}}),
       none},
      {"MXFP4", With(mx, {{"bias", draw.Normal({kBFloat16, {8}})}}), only_950},
      {"MXFP8 with K first", InMxBlocks(Matmul({kFloat8E5M2, {520, 70}}, 3, kBFloat16, false)),
       only_950},
      {"MX of float4_e1m2", InMxBlocks(of(kFloat4E1M2, kFloat32)), none},
      {"MX with a huge scale",
       With(mx, {{"scale", RepeatCodes({kFloat8E8M0, {8, 1, 2}}, {127, 200})}}), none},
  };
}

TEST_F(Products, EachChipRunsWhatItCanAndDeclinesTheRest) {
  const std::vector<Case> cases = Cases();
  for (const char* chip : {k310P, kA2, k950}) {
    std::unique_ptr<Device> device = OpenOne(chip);
    for (const auto& [why, call, chips] : cases) {
      for (const int64_t slab_bytes : {0, 300}) {
        const absl::Status status = Check(*device, call, {.slab_bytes = slab_bytes});
        EXPECT_TRUE(chips.contains(chip) ? status.ok() : absl::IsFailedPrecondition(status))
            << why << " on " << chip << ": " << status;
      }
    }
    device.reset();
    ExpectCleanEnd();
  }
}

TEST_F(Products, AWeightIsUploadedAtMostOnceForEachStream) {
  constexpr int64_t kSlabs = 12;
  constexpr int64_t kStreams = 3;
  const std::unique_ptr<Device> device = OpenOne(kA2);
  const OpCall call = Matmul({kInt8, {kSlabs * 512, 8}}, 4, kInt32);
  ASSERT_EQ(Check(*device, call, {.slab_bytes = 1}), absl::OkStatus());
  const stand_in::Ledger ledger = stand_in::ReadLedger();
  ASSERT_EQ(ledger.launches.at("aclnnQuantMatmulV5"), kSlabs);
  EXPECT_LE(ledger.uploads, kSlabs + kStreams);
}

TEST_F(Products, EachRequestHasItsOwnWeightAndGivesItBack) {
  const std::unique_ptr<Device> device = OpenOne(kA2);
  stand_in::SetMemory(0, 256 * kKiB);  // Room for a few weights, and not for all.
  Draw draw(3);
  for (int request = 0; request < 10; ++request) {
    const OpCall call =
        With(Matmul({kInt8, {1, 256}}, 256, kInt32), {{"x2", draw.Bits({kInt8, {256, 256}})}});
    ASSERT_EQ(Check(*device, call), absl::OkStatus()) << request;
  }
}

TEST_F(Products, TheSelfTestAdmitsAHealthyChipToEveryKindThatItRuns) {
  const Registry registry = Registry::Builtin();
  for (const char* chip : {kA2, k950}) {
    const std::unique_ptr<Device> device = OpenOne(chip);
    const Findings findings = LibrarySelfTest(*device).value();
    for (const auto& [kind, finding] : findings)
      EXPECT_EQ(finding.verdict, absl::OkStatus()) << kind << " on " << chip;
    for (const auto& [why, call, chips] : Cases()) {
      if (!chips.contains(chip)) continue;
      const std::string kind =
          registry.PlanRequest(RequestOf(call))->plan.launch.computation.kind();
      EXPECT_TRUE(findings.contains(kind)) << kind << " on " << chip;
    }
  }
}

}  // namespace
}  // namespace quantd::test
