#include "tests/conformance/conformance.h"

#include <utility>
#include <vector>

#include "device/cpu/cpu_device.h"
#include "tests/conformance/compare.h"
#include "tests/conformance/inputs.h"
#include "tests/reference/call.h"
#include "tests/support/status_matchers.h"

namespace quantd::test {
namespace {

// One fault tends to show in hundreds of calls.
bool EnoughFailures() {
  return testing::UnitTest::GetInstance()->current_test_info()->result()->total_part_count() >= 5;
}

void ExpectOk(const absl::Status& status) {
  if (!status.ok() && !EnoughFailures()) ADD_FAILURE() << status.message();
}

}  // namespace

void Conformance::SetUp() {
  GetParam().set_up();
  absl::StatusOr<std::unique_ptr<Device>> device = GetParam().make();
  if (absl::IsUnavailable(device.status())) GTEST_SKIP() << device.status().message();
  ASSERT_TRUE(device.ok()) << device.status();
  device_ = *std::move(device);
}

void Conformance::TearDown() {
  Release();
  RecordProperty("claimed", claimed_);
  RecordProperty("unclaimed", unclaimed_);
  if (claimed_ == 0 && !HasFailure() && !IsSkipped()) {
    GTEST_SKIP() << "none of " << unclaimed_ << " launches was claimed: " << last_refusal_;
  }
}

void Conformance::Release() {
  device_.reset();
  if (!std::exchange(released_, true)) GetParam().tear_down();
}

std::optional<Tensors> Conformance::Run(const OpCall& call, const Cutting& cutting) {
  absl::StatusOr<Tensors> outputs = RunOp(*device_, call, cutting);
  if (outputs.ok()) {
    // An empty result needs nothing of the device.
    if (!outputs->begin()->second.bytes.empty()) ++claimed_;
    return *std::move(outputs);
  }
  if (absl::IsFailedPrecondition(outputs.status()) && device_->info().kind != "cpu") {
    ++unclaimed_;
    last_refusal_ = std::string(outputs.status().message());
  } else {
    ExpectOk(absl::InternalError(Describe(call) + "\n  " + outputs.status().ToString()));
  }
  return std::nullopt;
}

void Conformance::ExpectRefusal(const OpCall& call, const std::string& words) {
  EXPECT_TRUE(Fails(RunOp(*device_, call), absl::StatusCode::kInvalidArgument, words))
      << Describe(call);
}

void Conformance::ExpectReferenceResults(const Calls& calls) {
  for (const OpCall& call : calls) {
    if (const auto got = Run(call)) ExpectOk(MatchReference(call, *got, exact()));
  }
}

void Conformance::ExpectReferenceResultsWithinTolerance(const Calls& calls) {
  FlatQuantSample sample(exact());
  for (const OpCall& call : calls) {
    if (const auto got = Run(call)) ExpectOk(sample.Add(call, *got));
  }
  ExpectOk(sample.CheckShares());
}

TEST_P(Conformance, KnownAnswers) {
  for (const auto& [call, answer] : KnownAnswers()) {
    ExpectOk(MatchBytes(call, answer, reference::Run(call)));
    if (const auto got = Run(call)) ExpectOk(MatchReference(call, *got, exact()));
  }
}

TEST_P(Conformance, QuantizeEvery16BitInput) { ExpectReferenceResults(QuantizeEvery16BitInput()); }
TEST_P(Conformance, QuantizeTies) { ExpectReferenceResults(QuantizeTies()); }
TEST_P(Conformance, QuantizeExtremes) { ExpectReferenceResults(QuantizeExtremes()); }
TEST_P(Conformance, QuantizeScaleLayouts) { ExpectReferenceResults(QuantizeScaleLayouts()); }
TEST_P(Conformance, QuantizeOperandTypes) { ExpectReferenceResults(QuantizeOperandTypes()); }
TEST_P(Conformance, QuantizeNz) { ExpectReferenceResults(QuantizeNz()); }
TEST_P(Conformance, TransQuantParam) { ExpectReferenceResults(TransQuantParam()); }
TEST_P(Conformance, UncheckedScales) { ExpectReferenceResults(UncheckedScales()); }

TEST_P(Conformance, CastEveryPair) { ExpectReferenceResults(CastEveryPair()); }
TEST_P(Conformance, CastTies) { ExpectReferenceResults(CastTies()); }
TEST_P(Conformance, CastCarriers) { ExpectReferenceResults(CastCarriers()); }

TEST_P(Conformance, DynamicQuantRows) { ExpectReferenceResults(DynamicQuantRows()); }
TEST_P(Conformance, DynamicQuantBlocks) { ExpectReferenceResults(DynamicQuantBlocks()); }
TEST_P(Conformance, DynamicQuantExtremes) { ExpectReferenceResults(DynamicQuantExtremes()); }
TEST_P(Conformance, DynamicQuantTies) { ExpectReferenceResults(DynamicQuantTies()); }
TEST_P(Conformance, AsymmetricBlocks) { ExpectReferenceResults(AsymmetricBlocks()); }
TEST_P(Conformance, GloballyScaledBlocks) { ExpectReferenceResults(GloballyScaledBlocks()); }
TEST_P(Conformance, FloatZeroPoints) { ExpectReferenceResults(FloatZeroPoints()); }
TEST_P(Conformance, MxLayouts) { ExpectReferenceResults(MxLayouts()); }
TEST_P(Conformance, MxRoundings) { ExpectReferenceResults(MxRoundings()); }
TEST_P(Conformance, ColumnsGroupsAndCeilings) {
  ExpectReferenceResults(ColumnsGroupsAndCeilings());
}
TEST_P(Conformance, Amax) { ExpectReferenceResults(Amax()); }
TEST_P(Conformance, MxQuantTails) { ExpectReferenceResults(MxQuantTails()); }
TEST_P(Conformance, MxQuantExtremes) { ExpectReferenceResults(MxQuantExtremes()); }
TEST_P(Conformance, DequantizeEveryCode) { ExpectReferenceResults(DequantizeEveryCode()); }
TEST_P(Conformance, DequantizeScaleLayouts) { ExpectReferenceResults(DequantizeScaleLayouts()); }

TEST_P(Conformance, FlatQuantExactSums) { ExpectReferenceResults(FlatQuantExactSums()); }
TEST_P(Conformance, FlatQuantExtremes) { ExpectReferenceResults(FlatQuantExtremes()); }
TEST_P(Conformance, FlatQuantGroupLists) { ExpectReferenceResults(FlatQuantGroupLists()); }
TEST_P(Conformance, FlatQuantManySizes) {
  ExpectReferenceResultsWithinTolerance(FlatQuantManySizes());
}
TEST_P(Conformance, FlatQuantMillionElements) {
  for (const OpCall& call : FlatQuantMillionElements()) {
    ExpectReferenceResultsWithinTolerance({call});
  }
}

TEST_P(Conformance, MatmulOfIntegers) { ExpectReferenceResults(MatmulOfIntegers()); }
TEST_P(Conformance, MatmulOfFloats) { ExpectReferenceResults(MatmulOfFloats()); }
TEST_P(Conformance, MatmulOfEveryCode) { ExpectReferenceResults(MatmulOfEveryCode()); }

TEST_P(Conformance, Lengths) { ExpectReferenceResults(Lengths()); }
TEST_P(Conformance, EmptyAndScalarTensors) { ExpectReferenceResults(EmptyAndScalarTensors()); }
TEST_P(Conformance, LargeTensors) { ExpectReferenceResults(LargeTensors()); }
TEST_P(Conformance, RandomCalls) { ExpectReferenceResults(RandomCalls(/*seed=*/1)); }

TEST_P(Conformance, CuttingChangesNoByte) {
  Draw draw(2);
  for (const Calls& calls : {RandomCalls(/*seed=*/3), FlatQuantManySizes(), AsymmetricBlocks(),
                             Amax(), MxLayouts(), ColumnsGroupsAndCeilings(), MatmulOfFloats()}) {
    for (const OpCall& call : calls) {
      const int64_t size = reference::MainInput(call).spec.num_bytes();
      const int64_t longest_chunk = 1 + size / draw.OneOf({1, 7, 200});
      const Cutting cutting = {.next_chunk_bytes = [&] { return draw.Between(1, longest_chunk); },
                               .slab_bytes = 1 + size / draw.OneOf({1, 2, 3, 10, 50})};
      const auto whole = Run(call);
      const auto cut = Run(call, cutting);
      if (whole && cut) ExpectOk(MatchBytes(call, *whole, *cut));
    }
  }
}

// Stricter than the reference, which lets any NaN stand for another.
TEST_P(Conformance, GivesTheBytesOfTheCpu) {
  if (!exact()) GTEST_SKIP() << "the device is not exact";
  std::vector<std::pair<OpCall, Tensors>> results;
  for (const Calls& calls : {CastEveryPair(), QuantizeExtremes(), DynamicQuantExtremes(),
                             MxQuantExtremes(), DequantizeEveryCode(), RandomCalls(/*seed=*/4)}) {
    for (const OpCall& call : calls) {
      if (call.op == "flat_quant") continue;
      if (auto got = Run(call)) results.emplace_back(call, *std::move(got));
    }
  }
  Release();
  const std::unique_ptr<Device> cpu = MakeCpuDevice();
  for (const auto& [call, got] : results) {
    const absl::StatusOr<Tensors> want = RunOp(*cpu, call);
    ExpectOk(want.ok() ? MatchBytes(call, *want, got) : want.status());
  }
}

}  // namespace quantd::test
