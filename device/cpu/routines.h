// The CPU's implementation of each computation.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <functional>

#include "device/computation.h"
#include "device/cpu/tile.h"

namespace quantd::cpu {

// A slab, or a part of one, in contiguous memory.
struct Work {
  int64_t first_unit = 0;
  int64_t num_units = 0;
  std::array<const uint8_t*, 3> inputs = {};
  std::array<uint8_t*, 2> outputs = {};
  Access access;  // For the first output.
};

// Computes on the calling thread, and may be called on several at once. It refers to the
// computation that it was made from.
using Routine = std::function<void(const Work&)>;

Routine MakeRoutine(const Quantize& quantize);
Routine MakeRoutine(const Convert& convert);
Routine MakeRoutine(const PackScales& pack);
Routine MakeRoutine(const FlatQuant& flat_quant);
Routine MakeRoutine(const BlockQuantize& quantize);
Routine MakeRoutine(const BlockDequantize& dequantize);
Routine MakeRoutine(const ChannelDequantize& dequantize);
Routine MakeRoutine(const MxQuantize& quantize);
Routine MakeRoutine(const MxDequantize& dequantize);

// The elements of work whose units are spans.
struct ElementRange {
  ElementRange(const Work& work, int64_t elements)
      : first(work.first_unit * kSpanElements),
        count(std::min(work.num_units * kSpanElements, elements - first)) {}

  int64_t first;
  int64_t count;
};

}  // namespace quantd::cpu
