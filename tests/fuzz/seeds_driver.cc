// Runs a target as an ordinary test.
#include <random>

#include "gtest/gtest.h"
#include "tests/fuzz/fuzzer.h"
#include "tests/support/status_matchers.h"

namespace quantd::test {
namespace {

TEST(Fuzzer, AcceptsEverySeed) {
  for (const std::string& seed : Seeds()) {
    const absl::StatusOr<Verdict> verdict = Try(seed);
    ASSERT_TRUE(IsOk(verdict)) << Printable(seed);
    EXPECT_EQ(*verdict, Verdict::kAccepted) << Printable(seed);
  }
}

TEST(Fuzzer, FindsNothingInDamagedSeeds) {
  const std::vector<std::string> seeds = Seeds();
  std::mt19937 random(1);
  int refused = 0;
  for (int trial = 0; trial < 500; ++trial) {
    std::string input = seeds[random() % seeds.size()];
    input[random() % input.size()] ^= static_cast<char>(1 << random() % 8);
    const absl::StatusOr<Verdict> verdict = Try(input);
    ASSERT_TRUE(IsOk(verdict)) << Printable(input);
    refused += *verdict == Verdict::kRefused;
  }
  EXPECT_GT(refused, 0);
}

}  // namespace
}  // namespace quantd::test
