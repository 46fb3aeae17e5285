// The solver's inner loops on the CPU, with a candidate in each lane of its vectors.
#pragma once

#include <cstdint>

#include "device/solver/steps.h"

namespace quantd::cpu {

// Chooses the scales of one band of blocks.
void SearchBand(const solver::ScaleSearch& search, int64_t band);

// Rounds rows that are coupled to no others.
void RoundRows(const solver::PanelRounding& panel, int64_t first, int64_t count);

}  // namespace quantd::cpu
