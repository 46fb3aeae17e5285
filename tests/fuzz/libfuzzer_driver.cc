// Runs a target under libFuzzer. With QUANTD_FUZZ_SEEDS set, its seeds are first written there.
#include <cstdlib>
#include <fstream>
#include <iostream>

#include "tests/fuzz/fuzzer.h"

extern "C" int LLVMFuzzerInitialize(int* /*argc*/, char*** /*argv*/) {
  if (const char* folder = std::getenv("QUANTD_FUZZ_SEEDS")) {
    for (int number = 0; const std::string& seed : quantd::test::Seeds())
      std::ofstream(absl::StrCat(folder, "/seed-", number++), std::ios::binary) << seed;
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  const absl::Status finding = quantd::test::Try({data, size}).status();
  if (finding.ok()) return 0;
  std::cout << finding << '\n' << std::flush;
  std::abort();
}
