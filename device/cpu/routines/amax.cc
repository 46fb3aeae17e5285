#include "device/amax.h"

#include <algorithm>
#include <cstring>

#include "device/cpu/routine.h"

namespace quantd::cpu {
namespace {

Routine MakeRoutine(const RunAmax& c) {
  return [&c, find_amax = BlockAmax(c.x)](const Work& work) {
    constexpr int64_t kRun = RunAmax::kRunElements;
    for (int64_t i = 0; i < work.num_units; ++i) {
      const int64_t count = std::min(kRun, c.elements - (work.first_unit + i) * kRun);
      float amax[kTileMultiple] = {};
      if (count > 0) find_amax({work.inputs[0] + BytesOf(c.x, i * kRun), 1, count}, count, amax);
      std::memcpy(work.outputs[0] + i * sizeof(float), amax, sizeof(float));
    }
  };
}

}  // namespace

namespace routines {
void amax(RoutineTable& table) { table.Add<RunAmax>(MakeRoutine); }
}  // namespace routines

}  // namespace quantd::cpu
