#pragma once

#include <string>

#include "checkpoint/checkpoint.h"

namespace quantd {

// What `quantctl checkpoint` prints. A dry run lists every matrix, and a real one counts them.
std::string CheckpointReport(const CheckpointSummary& summary);

}  // namespace quantd
