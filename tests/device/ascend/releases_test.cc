// What each release runs, and through which version of each operator. Each suite runs with its own
// release of CANN.
#include <cmath>
#include <cstdlib>

#include "device/ascend/ascend_device.h"
#include "device/ascend/cann/cann.h"
#include "gmock/gmock.h"
#include "tests/device/ascend/fixture.h"
#include "tests/reference/call.h"

namespace quantd::test {
namespace {

using enum DType;
using enum ascend::Release;
using testing::HasSubstr;

using NewCann = AscendTest;
using Cann91 = AscendTest;
using EarlierCann = testing::Test;  // Each of 8.5, 9.0 and 9.1.
using OldCann = AscendTest;

const TensorSpec kSquare = {kBFloat16, {1, 32, 32}};

// The operator that ran the call and was right, or else the error.
std::string OperatorFor(const char* chip, const OpCall& call) {
  const absl::Status status = Check(*OpenOne(chip), call);
  ExpectCleanEnd();
  return status.ok() ? stand_in::ReadLedger().launches.begin()->first : status.ToString();
}

OpCall FlatQuantWithLimit() {
  return With(FlatQuant(kSquare, kFloat4E2M1), {}, {{"dst_type_max", 7.0}});
}

struct Arrival {
  const char* what;
  OpCall call;
  ascend::Release since;
};

// What the 950 runs, by the release that brought it.
std::vector<Arrival> Arrivals() {
  const TensorSpec x = {kBFloat16, {130, 128}};
  const auto blocks = [](const TensorSpec& spec, DType y, int64_t rows, int64_t columns = 128) {
    return With(Unary("dynamic_block_quant", spec, y), {},
                {{"row_block_size", rows}, {"col_block_size", columns}});
  };
  const OpCall mx = Unary("dynamic_mx_quant", kSquare, kFloat4E2M1);
  const OpCall mx_fp8 = With(mx, {}, {{"dtype", "float8_e4m3fn"}, {"dst_type_max", 448.0}});
  const Tensors mx_outputs = reference::Run(mx);
  const OpCall flat_mx = FlatQuant(kSquare, kFloat4E2M1);
  const TensorSpec fp4 = {kFloat4E2M1, {3, 64}};
  return {
      {"rows", Unary("dynamic_quant", kSquare, kFloat8E4M3), k8_5},
      {"MX down the columns", With(mx, {}, {{"axis", int64_t{-2}}, {"round_mode", "round"}}), k8_5},
      {"MXFP8 that fits its range", mx_fp8, k8_5},
      {"dequantizing int8", Dequantize({kInt8, {3, 32}}, kFloat16), k8_5},
      {"W8A8", ByToken(Matmul({kInt8, {3, 64}}, 8, kBFloat16)), k8_5},
      {"an MXFP4 product", InMxBlocks(Matmul(fp4, 8, kBFloat16)), k8_5},

      {"FlatQuant to MXFP4", flat_mx, k9_0},
      {"columns", blocks(x, kInt8, 130, 1), k9_0},
      {"blocks", blocks(x, kFloat8E4M3, 128), k9_0},
      {"narrow blocks of a batch", blocks({kFloat16, {2, 3, 128}}, kHiFloat8, 1, 64), k9_0},
      {"plain sums", Matmul({kInt8, {3, 64}}, 8, kInt32), k9_0},

      {"FlatQuant with a limit", FlatQuantWithLimit(), k9_1},
      {"FlatQuant without P2", With(flat_mx, {{"kronecker_p2", {{kBFloat16, {0, 0}}}}}), k9_1},
      {"a narrowed hifloat8",
       With(Unary("dynamic_quant", kSquare, kHiFloat8), {}, {{"dst_type_max", 15.0}}), k9_1},
      {"ragged blocks of a batch", blocks({kFloat16, {2, 130, 128}}, kFloat8E5M2, 128), k9_1},
      {"MX of float32", Unary("dynamic_mx_quant", {kFloat32, {2, 64}}, kFloat8E4M3), k9_1},
      {"MX with a limit", With(mx, {}, {{"dst_type_max", 6.0}}), k9_1},
      {"dequantizing 8-bit floats", Dequantize({kHiFloat8, {3, 32}}, kFloat16), k9_1},
      {"dequantizing rows", Dequantize({kInt8, {3, 32}}, kFloat16, -2), k9_1},
      {"dequantizing MX",
       {"dequantize", {{"x", mx_outputs.at("y")}, {"scales", mx_outputs.at("scale")}}},
       k9_1},
      {"W4A4", ByToken(Matmul({kInt4, {3, 64}}, 8, kBFloat16)), k9_1},
      {"MXFP4 with K first", InMxBlocks(Matmul(fp4, 8, kBFloat16, /*transposed=*/false)), k9_1},
      {"MXFP4 in three blocks", InMxBlocks(Matmul({kFloat4E2M1, {3, 96}}, 8, kBFloat16)), k9_1},

      {"blocks to int8", blocks(x, kInt8, 128), k9_2},
      {"blocks of float32", blocks({kFloat32, x.shape}, kFloat8E4M3, 128), k9_2},
      {"blocks of 64 rows", blocks(x, kFloat8E4M3, 64), k9_2},
      {"max_low_bound", With(mx_fp8, {}, {{"max_low_bound", 100.0}}), k9_2},
  };
}

ascend::Release OwnRelease() {
  ConfigureStandIn(k950);
  return ascend::Cann::Load().value()->release();
}

void ExpectClaimsOf(ascend::Release release, Device& device) {
  for (const auto& [what, call, since] : Arrivals()) {
    const absl::Status status = Check(device, call);
    EXPECT_TRUE(since <= release ? status.ok() : absl::IsFailedPrecondition(status))
        << what << ": " << status;
  }
}

TEST_F(NewCann, RunsWhatEveryReleaseBrought) { ExpectClaimsOf(k9_2, *OpenOne(k950)); }

TEST_F(EarlierCann, RunsWhatItHasAndDeclinesTheRest) {
  const ascend::Release release = OwnRelease();
  ASSERT_LT(release, k9_2);
  ExpectClaimsOf(release, *OpenOne(k950));
  ExpectCleanEnd();
}

// So the claims hold back nothing that would have worked, and the stand-in would catch one too
// many.
TEST_F(EarlierCann, FailsWhatCameLaterIfItPassesForTheNewest) {
  const ascend::Release release = OwnRelease();
  setenv("CANN_STAND_IN_VERSION", "9.2.0", 1);
  const Devices devices = OpenAscendDevices().value();
  for (const auto& [what, call, since] : Arrivals())
    EXPECT_EQ(Check(*devices[0], call).ok(), since <= release) << what;
}

TEST_F(EarlierCann, AnInfinityInABlockIsRightOrDeclined) {
  const OpCall call = {"dynamic_block_quant",
                       {{"x", Repeat({kBFloat16, {2, 256}}, {1, INFINITY, -3})}},
                       {{"dtype", "float8_e4m3fn"}}};
  const absl::Status status = Check(*OpenOne(k950), call);
  EXPECT_TRUE(status.ok() || absl::IsFailedPrecondition(status)) << status;
}

TEST_F(Cann91, NamesTheReleaseThatItWouldTake) {
  EXPECT_THAT(OperatorFor(k950, Unary("dynamic_block_quant", {kFloat16, {2, 256}}, kInt8)),
              testing::AllOf(HasSubstr("needs CANN 9.2"), HasSubstr("version is 9.1.0")));
}

TEST_F(NewCann, WithAnUnknownVersionTakesWhatTheOldestRuns) {
  ConfigureStandIn(k950);
  unsetenv("ASCEND_HOME_PATH");
  const Devices devices = OpenAscendDevices().value();
  EXPECT_EQ(devices[0]->info().description, "Ascend950PR_9599, 950");
  EXPECT_EQ(Check(*devices[0], FlatQuant(kSquare, kInt4)), absl::OkStatus());
  EXPECT_THAT(Check(*devices[0], FlatQuant(kSquare, kFloat4E2M1)).ToString(),
              HasSubstr("version is unknown"));
}

TEST(Release, IsTheNewestThatAVersionIncludes) {
  const std::pair<const char*, ascend::Release> versions[] = {
      {"8.5.0-beta.1", k8_5}, {"8.3.RC1", k8_5},      {"9.0.0-rc.1", k8_5}, {"9.0.0", k9_0},
      {"9.0.1", k9_0},        {"9.1.0-beta.2", k9_0}, {"9.1.0.pre", k9_0},  {"9.1.1-beta.1", k9_1},
      {"9.2.2", k9_2},        {"9.10.0", k9_2},       {"10.0.0", k9_2},     {"", k8_5},
      {"latest", k8_5}};
  for (const auto& [version, release] : versions)
    EXPECT_EQ(ascend::ReleaseOf(version), release) << version;
}

TEST_F(NewCann, WithoutItsKernelsSaysWhatToSet) {
  ConfigureStandIn(kA2);
  unsetenv("ASCEND_OPP_PATH");
  EXPECT_THAT(OpenAscendDevices().status().ToString(),
              testing::AllOf(HasSubstr("ASCEND_OPP_PATH is not set"), HasSubstr("set_env.sh")));
  setenv("ASCEND_OPP_PATH", "/dev/null", 1);
  EXPECT_THAT(OpenAscendDevices().status().ToString(),
              testing::AllOf(HasSubstr("/dev/null"), HasSubstr("not a folder")));
}

TEST_F(NewCann, CallsTheNewestVersions) {
  EXPECT_EQ(OperatorFor(kA2, Multiply(kSquare, kInt8)), "aclnnAscendQuantV3");
  EXPECT_EQ(OperatorFor(kA2, PackScales(0)), "aclnnTransQuantParamV3");
  EXPECT_EQ(OperatorFor(kA2, FlatQuant(kSquare, kInt4)), "aclnnFlatQuantV3");
  EXPECT_EQ(OperatorFor(k950, FlatQuantWithLimit()), "aclnnFlatQuantV3");
}

TEST_F(Cann91, CallsFlatQuantV2WhereTheChipHasIt) {
  EXPECT_EQ(OperatorFor(k950, FlatQuantWithLimit()), "aclnnFlatQuantV2");
  EXPECT_EQ(OperatorFor(kA2, FlatQuant(kSquare, kInt4)), "aclnnFlatQuant");
}

TEST_F(OldCann, FallsBackWhereAnOlderVersionCanSayTheSame) {
  EXPECT_EQ(OperatorFor(kA2, Multiply(kSquare, kInt4)), "aclnnAscendQuant");
  EXPECT_EQ(OperatorFor(kA2, PackScales(0)), "aclnnTransQuantParamV2");
  EXPECT_EQ(OperatorFor(kA2, FlatQuant(kSquare, kInt4)), "aclnnFlatQuant");
}

TEST_F(OldCann, NamesTheOperatorThatItLacks) {
  EXPECT_THAT(OperatorFor(kA2, Multiply(kSquare, kInt8, -2)), HasSubstr("no aclnnAscendQuantV3"));
  EXPECT_THAT(OperatorFor(k950, Multiply(kSquare, kInt8)), HasSubstr("no aclnnAscendQuantV3"));
  EXPECT_THAT(OperatorFor(kA2, PackScales(1)), HasSubstr("no aclnnTransQuantParamV3"));
  EXPECT_THAT(OperatorFor(kA2, Matmul({kInt8, {2, 8}}, 8, kInt32)),
              HasSubstr("no aclnnQuantMatmulV5"));
}

// The cache is kept for each thread, so there are more calls here than threads.
TEST_F(NewCann, CallsThatTheLaunchCacheWouldConfuseAreEachRight) {
  unsetenv("DISABLE_L2_CACHE");
  const std::unique_ptr<Device> device = OpenOne(k950);
  for (int step = 1; step <= 8; ++step) {
    for (const OpCall& call :
         {With(FlatQuant(kSquare, kInt4), {}, {{"clip_ratio", step / 8.0}}),
          With(Unary("dynamic_quant", kSquare, kHiFloat8), {}, {{"dst_type_max", 15.0 * step}}),
          Multiply(kSquare, kInt8, -1 - step % 2)}) {
      EXPECT_EQ(Check(*device, call), absl::OkStatus());
    }
  }
}

TEST_F(NewCann, DescribesEachNpu) {
  const Devices devices = OpenStandIn(kA3, 3);
  ASSERT_EQ(devices.size(), 3);
  const DeviceInfo& info = devices[2]->info();
  EXPECT_EQ(info.kind, "ascend");
  EXPECT_EQ(info.name, "ascend:2");
  EXPECT_EQ(info.description, "Ascend910_9391, A3, CANN 9.2.0");
  EXPECT_FALSE(info.exact);
}

TEST_F(NewCann, StaysUpUntilItsLastDeviceGoes) {
  std::unique_ptr<Device> first = OpenOne(kA2);
  const std::unique_ptr<Device> second = OpenOne(kA2);
  first.reset();
  EXPECT_EQ(Check(*second, PackScales(0)), absl::OkStatus());
}

TEST_F(NewCann, WithoutAnNpuSaysWhatToCheck) {
  ConfigureStandIn(kA2, 0);
  const absl::Status status = OpenAscendDevices().status();
  EXPECT_TRUE(absl::IsNotFound(status));
  EXPECT_THAT(std::string(status.message()), HasSubstr("ASCEND_RT_VISIBLE_DEVICES"));
}

TEST_F(NewCann, RefusesABadTimeout) {
  for (const char* timeout : {"0", "-1", "soon", "", "99999999999"}) {
    setenv("QUANTD_ASCEND_TIMEOUT_MS", timeout, 1);
    const absl::Status status = OpenAscendDevices().status();
    EXPECT_TRUE(absl::IsInvalidArgument(status)) << timeout;
    EXPECT_THAT(std::string(status.message()), HasSubstr("QUANTD_ASCEND_TIMEOUT_MS"));
  }
}

}  // namespace
}  // namespace quantd::test
