// Opens the Ascend devices on the stand-in, and makes calls for them.
#pragma once

#include <string>

#include "device/device.h"
#include "gtest/gtest.h"
#include "tests/conformance/cases.h"
#include "tests/device/ascend/stand_in/control.h"

namespace quantd::test {

inline constexpr char k910[] = "Ascend910B";
inline constexpr char k310P[] = "Ascend310P3";
inline constexpr char kA2[] = "Ascend910B3";
inline constexpr char kA3[] = "Ascend910_9391";
inline constexpr char k950[] = "Ascend950PR_9599";

// The stand-in times out only while it is told to hang, so a short timeout is safe.
void ConfigureStandIn(const std::string& chip, int devices = 1);
Devices OpenStandIn(const std::string& chip, int devices = 1);
std::unique_ptr<Device> OpenOne(const std::string& chip);

// Expects that CANN has been ended, which checks for leaks, and that it refused no call.
void ExpectCleanEnd();

class AscendTest : public testing::Test {
 protected:
  void TearDown() override { ExpectCleanEnd(); }
};

// Runs a call on the device alone. OK means that it ran and was right, and kFailedPrecondition that
// the device declined.
absl::Status Check(Device& device, const OpCall& call, const Cutting& cutting = {});

// Calls on seeded data. Scales run along `axis`, and are exact in x's dtype.
OpCall Divide(const TensorSpec& x, DType y, int64_t axis = -1);
OpCall Multiply(const TensorSpec& x, DType y, int64_t axis = -1);
OpCall Dequantize(const TensorSpec& x, DType y, int64_t axis = -1);
// For the operators that take nothing but x and a dtype.
OpCall Unary(const std::string& op, const TensorSpec& x, DType y);
OpCall PackScales(int64_t round_mode);
// Its matrices are permutations, so its sums are exact in any order.
OpCall FlatQuant(const TensorSpec& x, DType y);
// With no scales, and small codes of x1's dtype on both sides. The next three add scales to it.
OpCall Matmul(const TensorSpec& x1, int64_t columns, DType y, bool transposed = true);
OpCall ByToken(const OpCall& matmul);
OpCall Packed(const OpCall& matmul, float scale = 0.25, float offset = 0);
OpCall InMxBlocks(const OpCall& matmul);

}  // namespace quantd::test
