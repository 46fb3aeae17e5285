// Without a GPU this program is skipped as a whole, so that it never counts as passed.
#include <iostream>

#include "gtest/gtest.h"
#include "tests/device/cuda/on_gpu.h"

int main(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);
  if (const auto gpu = quantd::test::OpenFirstGpu(); !gpu.ok()) {
    std::cout << "SKIPPED: " << gpu.status().message() << "\n";
    return quantd::test::kSkippedExitCode;
  }
  return RUN_ALL_TESTS();
}
