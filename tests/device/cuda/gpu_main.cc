// Without a GPU this program is skipped as a whole, so that it never counts as passed.
#include <iostream>

#include "device/cuda/cuda_device.h"
#include "gtest/gtest.h"
#include "tests/device/cuda/on_gpu.h"

int main(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);
  if (const auto devices = quantd::OpenCudaDevices(); !devices.ok()) {
    std::cout << "SKIPPED: " << devices.status().message() << "\n";
    return quantd::test::kSkippedExitCode;
  }
  return RUN_ALL_TESTS();
}
