// Which version of each operator is called. Each suite runs with its own release of CANN.
#include <cstdlib>

#include "device/ascend/ascend_device.h"
#include "gmock/gmock.h"
#include "tests/device/ascend/fixture.h"

namespace quantd::test {
namespace {

using enum DType;
using testing::HasSubstr;

using NewCann = AscendTest;
using RecentCann = AscendTest;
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

TEST_F(NewCann, CallsTheNewestVersions) {
  EXPECT_EQ(OperatorFor(kA2, Multiply(kSquare, kInt8)), "aclnnAscendQuantV3");
  EXPECT_EQ(OperatorFor(kA2, PackScales(0)), "aclnnTransQuantParamV3");
  EXPECT_EQ(OperatorFor(kA2, FlatQuant(kSquare, kInt4)), "aclnnFlatQuantV3");
  EXPECT_EQ(OperatorFor(k950, FlatQuantWithLimit()), "aclnnFlatQuantV3");
}

TEST_F(RecentCann, CallsFlatQuantV2WhereTheChipHasIt) {
  EXPECT_EQ(OperatorFor(k950, FlatQuantWithLimit()), "aclnnFlatQuantV2");
  EXPECT_EQ(OperatorFor(kA2, FlatQuant(kSquare, kInt4)), "aclnnFlatQuant");
}

TEST_F(OldCann, FallsBackWhereAnOlderVersionCanSayTheSame) {
  EXPECT_EQ(OperatorFor(kA2, Multiply(kSquare, kInt4)), "aclnnAscendQuant");
  EXPECT_EQ(OperatorFor(kA2, PackScales(0)), "aclnnTransQuantParamV2");
  EXPECT_EQ(OperatorFor(kA2, FlatQuant(kSquare, kInt4)), "aclnnFlatQuant");
  EXPECT_EQ(OperatorFor(k950, FlatQuant(kSquare, kFloat4E2M1)), "aclnnFlatQuant");
}

TEST_F(OldCann, NamesTheOperatorThatItLacks) {
  EXPECT_THAT(OperatorFor(kA2, Multiply(kSquare, kInt8, -2)), HasSubstr("no aclnnAscendQuantV3"));
  EXPECT_THAT(OperatorFor(k950, Multiply(kSquare, kInt8)), HasSubstr("no aclnnAscendQuantV3"));
  EXPECT_THAT(OperatorFor(kA2, PackScales(1)), HasSubstr("no aclnnTransQuantParamV3"));
  EXPECT_THAT(OperatorFor(k950, FlatQuantWithLimit()), HasSubstr("no aclnnFlatQuantV2"));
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
  EXPECT_EQ(info.description, "Ascend910_9391, A3");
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
