// Proves QuickDivider for every pair of significands, which alone decide a quotient's rounding away
// from overflow and underflow.
//
// Its estimate is within two units in the last place, and the correction is off by a relative
// 2^-23. So the sum that it finally rounds is within 2^-22 of a unit of the quotient, and can round
// the wrong way only if the quotient is as near to a tie. There are few enough of those to try them
// all.
#include <numbers>

#include "gtest/gtest.h"
#include "tests/device/cuda/on_gpu.h"
#include "tests/device/cuda/probes.h"

namespace quantd::test {
namespace {

TEST(QuickDivider, RoundsEveryQuotientNearATieCorrectly) {
  const auto [tried, wrong] =
      Counted<Trials>([](Trials* trials) { Require(DivideNearTies(trials)); });
  // As many as there would be if quotients fell evenly between the ties.
  EXPECT_NEAR(static_cast<double>(tried), 16 * std::numbers::ln2 * (1 << 23), 1e4);
  EXPECT_EQ(wrong, 0);
}

}  // namespace
}  // namespace quantd::test
