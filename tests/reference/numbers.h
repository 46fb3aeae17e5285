// The reference's arithmetic on single numbers. It shares no code with the kernels: a narrow format
// is a table of values built from its definition, and rounding searches that table.
#pragma once

#include <cstdint>
#include <limits>
#include <vector>

#include "tensor/dtype.h"

namespace quantd::reference {

// An element's bits, in the low end.
using Code = uint64_t;

// Holds every value of every real dtype exactly.
using Real = long double;
static_assert(std::numeric_limits<Real>::digits >= 64);

enum class RoundMode : uint8_t { kNearest, kFloor, kCeil, kTrunc, kTiesAway };

// The value of a code. For complex64, its real part.
Real Decode(DType dtype, Code code);

// The largest finite value of an integer or float dtype.
Real Largest(DType dtype);

// The finite values from 0 up of a signed float dtype of at most 16 bits, in order.
std::vector<Real> Magnitudes(DType dtype);

// The operators' encode(): rounds once, saturates, and gives code 0 for NaN. The integers take
// the first four modes, and the 4-bit floats also kFloor and kTiesAway.
Code Encode(DType dtype, Real value, RoundMode mode = RoundMode::kNearest);

// What dtype_cast makes of a float with this value. `to` is any dtype but float8_e8m0.
Code CastValue(Real value, DType to, bool saturate = false);

// What dtype_cast makes of one element.
Code CastCode(DType from, Code code, DType to, bool saturate = false);

// The value that a cast to `dtype` leaves.
Real RoundTo(DType dtype, Real value);

}  // namespace quantd::reference
