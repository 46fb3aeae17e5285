#include "tests/conformance/conformance.h"

#include "tests/device/ascend/fixture.h"

namespace quantd::test {
namespace {

Subject On(const char* chip) {
  return {.name = chip, .make = [chip] { return OpenOne(chip); }, .tear_down = ExpectCleanEnd};
}

INSTANTIATE_TEST_SUITE_P(Ascend, Conformance,
                         testing::Values(On(k310P), On(kA2), On(kA3), On(k950)),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace quantd::test
