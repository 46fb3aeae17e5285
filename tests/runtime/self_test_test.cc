#include "runtime/self_test/self_test.h"

#include <set>

#include "device/calibration.h"
#include "gtest/gtest.h"
#include "ops/registry.h"
#include "runtime/engine.h"
#include "runtime/self_test/run_launch.h"
#include "tests/conformance/cases.h"
#include "tests/support/scripted_device.h"
#include "tests/support/status_matchers.h"

namespace quantd::test {
namespace {

using enum absl::StatusCode;
using Kinds = std::set<std::string>;

const std::string kDividing = "quantize float32 to int32, dividing";
const std::string kFlatQuant = "FlatQuant bfloat16 to int4";

void ClaimOnly(ScriptedDevice& device, const Kinds& kinds) {
  device.script.claim = [kinds](const Launch& launch) {
    return kinds.contains(launch.computation.kind()) ? absl::OkStatus()
                                                     : absl::UnimplementedError("no");
  };
}

Kinds Failed(const absl::StatusOr<Findings>& findings) {
  Kinds failed;
  for (const auto& [kind, finding] : findings.value()) {
    if (!finding.verdict.ok()) failed.insert(kind);
  }
  return failed;
}

// Makes the device compute each launch as `change` leaves it.
template <class C>
void Distort(ScriptedDevice& device, const std::function<void(C&)>& change) {
  device.script.compute = [change, cpu = std::shared_ptr(MakeCpuDevice(1))](const Launch& launch,
                                                                            const Slab& slab) {
    Launch changed = launch;
    change(changed.computation.As<C>());
    std::vector<Buffer> inputs;
    for (const absl::Cord& input : slab.inputs)
      CopyTo(input, inputs.emplace_back(Buffer::Allocate(std::ssize(input))).data());
    const std::vector<Buffer> outputs = RunLaunch(*cpu, changed, inputs).value();
    for (size_t i = 0; i < outputs.size(); ++i)
      std::copy_n(outputs[i].data(), outputs[i].size(), slab.outputs[i].data());
  };
}

TEST(SelfTest, PassesARightDeviceOnEveryKindThatARequestCanHave) {
  ScriptedDevice device("npu:0");
  const absl::StatusOr<Findings> findings = AdmissionSelfTest(device);
  EXPECT_EQ(Failed(findings), Kinds());
  EXPECT_EQ(Failed(LibrarySelfTest(device)), Kinds());
  const Registry registry = Registry::Builtin();
  for (const Calls& calls :
       {RandomCalls(1), RandomCalls(2), CastEveryPair(), QuantizeNz(), DequantizeScaleLayouts()}) {
    for (const OpCall& call : calls) {
      const std::string kind =
          registry.PlanRequest(RequestOf(call))->plan.launch.computation.kind();
      EXPECT_TRUE(findings->contains(kind)) << kind;
    }
  }
}

TEST(SelfTest, CatchesAFewWrongBytesInAnyKindOfLaunch) {
  for (const bool exact : {true, false}) {
    ScriptedDevice device("npu:0", exact);
    device.script.after = [](const Launch&, const Slab& slab) {
      // Top bytes, whatever the width; several, since the code of a NaN may be free.
      const Buffer& y = slab.outputs[0];
      for (int64_t i = y.size() - 1, spoiled = 0; spoiled < 4; i -= 8, ++spoiled)
        y.data()[i] ^= 0x44;
    };
    for (const auto test : {AdmissionSelfTest, LibrarySelfTest}) {
      const absl::StatusOr<Findings> findings = test(device);
      for (const auto& [kind, finding] : findings.value())
        EXPECT_EQ(finding.verdict.code(), kDataLoss) << kind;
    }
  }
}

TEST(SelfTest, AllowsADivisionOffByOneUlpOnlyOnAnInexactDevice) {
  const auto test = [](bool exact, float error) {
    ScriptedDevice device("npu:0", exact);
    ClaimOnly(device, {kDividing});
    Distort<Quantize>(device, [=](Quantize& c) {
      for (float& scale : c.channels.scales) scale *= 1 + error;
    });
    return AdmissionSelfTest(device)->at(kDividing);
  };
  const Finding allowed = test(false, 0x1p-23F);
  EXPECT_TRUE(IsOk(allowed.verdict));
  EXPECT_GT(allowed.near_ties, 0);
  EXPECT_TRUE(Fails(test(true, 0x1p-23F).verdict, kDataLoss, "but the CPU gives"));
  EXPECT_TRUE(Fails(test(false, 0x1p-16F).verdict, kDataLoss, "but the CPU gives"));
}

TEST(SelfTest, CatchesAnIgnoredAttributeAndTooManyMovedCodes) {
  const auto test = [](const std::function<void(FlatQuant&)>& change) {
    ScriptedDevice device("npu:0", false);
    ClaimOnly(device, {kFlatQuant});
    Distort<FlatQuant>(device, change);
    return AdmissionSelfTest(device)->at(kFlatQuant).verdict;
  };
  EXPECT_TRUE(IsOk(test([](FlatQuant& c) { c.clip_ratio *= 1 - 0x1p-12F; })));
  EXPECT_TRUE(
      Fails(test([](FlatQuant& c) { c.clip_ratio *= 1 - 0x1p-8F; }), kDataLoss, "codes differ"));
  EXPECT_TRUE(Fails(test([](FlatQuant& c) { c.clip_ratio = 1; }), kDataLoss, "of scale"));
  EXPECT_TRUE(Fails(test([](FlatQuant& c) { c.active_tokens = c.tokens; }), kDataLoss, "of scale"));
}

TEST(SelfTest, TestsCalibrationWhenThatIsFirstAskedFor) {
  Devices devices;
  AddScripted(devices, "cpu");
  ScriptedDevice& device = AddScripted(devices, "npu:0");
  const std::string right = "products of float16 tokens";
  const std::string wrong = "products of float32 tokens";
  ClaimOnly(device, {kDividing, right, wrong});
  int calibrations = 0;
  absl::Status trouble = absl::ResourceExhaustedError("full");
  device.script.before = [&](const Launch& launch, const Slab&) {
    calibrations += launch.partition.is_long ? 1 : 0;
    return launch.partition.is_long ? trouble : absl::OkStatus();
  };
  device.script.after = [&](const Launch& launch, const Slab& slab) {
    if (launch.computation.kind() == wrong) slab.outputs[0].data()[3] ^= 0x44;
  };
  Engine engine(std::move(devices), {.pool = {.examiner = AdmissionSelfTest,
                                              .probe_delay = std::chrono::hours(1),
                                              .library_examiner = LibrarySelfTest}});
  EXPECT_EQ(calibrations, 0);
  const auto gram = [&](DType dtype, const std::string& pin) {
    return RunOp(engine, {"gram", {{"x", Repeat({dtype, {2, 2}}, {1})}}}, {}, pin);
  };
  EXPECT_TRUE(Fails(gram(DType::kFloat16, "npu"), kUnavailable, "its self-test stopped at"));
  EXPECT_TRUE(IsOk(gram(DType::kFloat16, "")));

  trouble = absl::OkStatus();
  EXPECT_TRUE(Fails(gram(DType::kFloat32, "npu"), kFailedPrecondition, "withdrawn from"));
  const int tested = calibrations;
  EXPECT_TRUE(IsOk(gram(DType::kFloat32, "")));
  EXPECT_TRUE(Fails(gram(DType::kBFloat16, "npu"), kFailedPrecondition, "npu:0: no"));
  EXPECT_TRUE(IsOk(gram(DType::kFloat16, "npu")));
  EXPECT_EQ(calibrations, tested + 1);

  trouble = absl::InternalError("trap");
  EXPECT_TRUE(IsOk(gram(DType::kFloat16, "")));
  trouble = absl::OkStatus();
  engine.pool().Probe();
  calibrations = 0;
  EXPECT_TRUE(IsOk(gram(DType::kFloat16, "npu")));
  EXPECT_GT(calibrations, 1) << "a quarantine calls for another test";
}

TEST(SelfTest, JudgesACalibrationByItsLoss) {
  const auto test = [](const std::function<void(CalibratedQuantize&)>& change) {
    const std::string kind = "calibrate to int4";
    ScriptedDevice device("npu:0");
    ClaimOnly(device, {kind});
    Distort(device, change);
    return LibrarySelfTest(device)->at(kind).verdict;
  };
  EXPECT_TRUE(IsOk(test([](CalibratedQuantize& c) { c.damping *= 1.1F; })));
  // So much damping leaves no feedback, and no correction.
  EXPECT_TRUE(Fails(test([](CalibratedQuantize& c) { c.damping = 1e3; }), kDataLoss, "loss"));
  EXPECT_TRUE(Fails(test([](CalibratedQuantize& c) { c.cross_damping = 1e3; }), kDataLoss, "loss"));
}

TEST(SelfTest, AKernelThatFaultsCostsOnlyItsKindAndAPassingFaultNothing) {
  ScriptedDevice device("npu:0");
  ClaimOnly(device, {kDividing, kFlatQuant, "pack scales"});
  int packs = 0;
  device.script.before = [&](const Launch& launch, const Slab&) {
    const std::string kind = launch.computation.kind();
    return kind == kFlatQuant || (kind == "pack scales" && ++packs == 1)
               ? absl::InternalError("trap")
               : absl::OkStatus();
  };
  EXPECT_EQ(Failed(AdmissionSelfTest(device)), Kinds{kFlatQuant});
}

TEST(SelfTest, CannotJudgeADeviceThatIsGoneOrFull) {
  for (const absl::StatusCode code : {kUnavailable, kResourceExhausted}) {
    ScriptedDevice device("npu:0");
    device.script.before = [=](const Launch&, const Slab&) { return absl::Status(code, "cause"); };
    EXPECT_TRUE(Fails(AdmissionSelfTest(device), code, "its self-test stopped at"));
  }
}

TEST(SelfTest, TheLongFormReachesLaterSlabsAndCanBeCancelled) {
  ScriptedDevice device("npu:0");
  ClaimOnly(device, {kDividing, kFlatQuant, "quantize blocks of float16 to int4, float32 scales"});
  const auto never = [] { return false; };
  EXPECT_EQ(Failed(LongSelfTest(device, never)), Kinds());
  device.script.after = [](const Launch&, const Slab& slab) {
    slab.outputs[0].data()[0] ^= slab.first_unit > 0 ? 4 : 0;
  };
  EXPECT_EQ(Failed(AdmissionSelfTest(device)), Kinds());
  EXPECT_EQ(Failed(LongSelfTest(device, never)).size(), 3);
  EXPECT_TRUE(Fails(LongSelfTest(device, [] { return true; }), kCancelled, "the caller has gone"));
}

}  // namespace
}  // namespace quantd::test
