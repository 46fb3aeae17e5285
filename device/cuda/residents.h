#pragma once

#include <array>

#include "absl/strings/cord.h"
#include "device/launch.h"

namespace quantd::cuda {

using HostArrays = std::array<absl::Cord, 3>;

// The first two residents are the computation's own, in its order. This one has any HiFloat8Tables.
inline constexpr int kTablesResident = 2;

// The resident inputs as the kernels read them. The result may refer to `computation`.
HostArrays ResidentsOf(const Computation& computation);

}  // namespace quantd::cuda
