// Element-by-element conversions from how files hold numbers to how operators take them.
#pragma once

#include "io/byte_source.h"
#include "tensor/dtype.h"

namespace quantd {

// Reverses the bytes of each word of 2, 4 or 8.
ByteSource SwapBytes(ByteSource source, int word_size);

// Packs 4-bit codes that take a byte each. A read fails on a byte that is no such code.
ByteSource PackNibbles(ByteSource source, DType dtype);

// Rounds float64 values to float32. A read fails on a finite value that would become infinite.
ByteSource NarrowFloats(ByteSource source);

// Converts between integer dtypes of 8 bits or more. A read fails on a value that does not fit.
ByteSource ConvertIntegers(ByteSource source, DType from, DType to);

// Whether an integer dtype of 8 bits or more can hold the value with this sign and magnitude.
bool Holds(DType dtype, bool negative, uint64_t magnitude);

}  // namespace quantd
