// The real runtime, on a machine that has no driver or shows no GPU.
#include <cstdlib>
#include <string>

#include "device/cuda/cuda_device.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace quantd {
namespace {

TEST(OpenCudaDevices, SaysWhyThereAreNone) {
  ASSERT_EQ(setenv("CUDA_VISIBLE_DEVICES", "", /*replace=*/1), 0);
  const absl::Status status = OpenCudaDevices().status();
  EXPECT_TRUE(absl::IsNotFound(status));
  EXPECT_THAT(std::string(status.message()), testing::HasSubstr("CUDA"));
}

}  // namespace
}  // namespace quantd
