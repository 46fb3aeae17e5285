#pragma once

#include <string>

#include "device/computation.h"

namespace quantd {

// Names what a device may get wrong on its own: a computation, its dtypes and its mode, whatever
// the sizes and values. An example is "quantize bfloat16 to int8, dividing".
std::string LaunchKind(const Computation& computation);

}  // namespace quantd
