// Runs the conformance suite on each instruction set that this machine has.
#include <cstdint>
#include <vector>

#include "device/cpu/cpu_device.h"
#include "hwy/targets.h"
#include "tests/conformance/conformance.h"

namespace quantd::test {
namespace {

std::vector<Subject> EveryTarget() {
  std::vector<Subject> subjects;
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    subjects.push_back({.name = hwy::TargetName(target),
                        .make = [] { return MakeCpuDevice(); },
                        .set_up = [target] { hwy::SetSupportedTargetsForTest(target); },
                        .tear_down = [] { hwy::SetSupportedTargetsForTest(0); }});
  }
  return subjects;
}

INSTANTIATE_TEST_SUITE_P(Cpu, Conformance, testing::ValuesIn(EveryTarget()),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace quantd::test
