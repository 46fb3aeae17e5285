// The SIMD loops that the CPU kernels are made of. Each function here returns the loop that was
// compiled for the best instruction set of this processor, so a kernel dispatches only once.
#pragma once

#include <cstddef>
#include <cstdint>

#include "device/computation.h"
#include "tensor/dtype.h"

namespace quantd::cpu {

// A tile's float32 values and its scales stay in the L1 cache between loops.
inline constexpr int64_t kTileElements = 1024;
// A loop takes a multiple of this many elements. Pipeline pads the rest.
inline constexpr int64_t kTileMultiple = 64;
// How far ahead of its input a loop asks for memory.
inline constexpr size_t kPrefetchBytes = 8192;

// One scale and one zero point for each element.
struct Operands {
  const float* scales = nullptr;
  const float* zero_points = nullptr;  // Null if there are none.

  Operands From(int64_t element) const {
    return {scales ? scales + element : nullptr, zero_points ? zero_points + element : nullptr};
  }
};

// Maps `count` elements of x to y. Neither need be aligned.
using TileFn = void (*)(const uint8_t* x, Operands operands, size_t count, uint8_t* y);

// encode(x / scale + zero_point), or with a product. A float32 `y` gets the unrounded values.
TileFn QuantizeTile(DType x, DType y, Scaling scaling);

// y((x - zero_point) * scale).
TileFn DequantizeTile(DType x, DType y);

// Rounds float32 values to integral ones.
TileFn RoundTile(Rounding rounding);

// dtype_cast's rule. There is a loop from float32, one to float32 from any decodable dtype, and one
// for the most used other pairs; the rest give null.
TileFn CastTile(DType x, DType y, bool saturate);

// Packs float32 scales, x, with the offsets in operands.zero_points.
TileFn PackScalesTile(bool round_scale);

// Writes `count` values to `tile`, which has kTileMultiple spare: values[first] `first_run` times,
// then each next one `run` times, going round from values[size - 1] to values[0].
using FillFn = void (*)(const float* values, int64_t size, int64_t first, int64_t first_run,
                        int64_t run, int64_t count, float* tile);
FillFn FillRuns();

// Writes the amax of each block of `block` columns of a matrix, over all its rows. `amax` is padded
// to kTileMultiple.
using AmaxFn = void (*)(const uint8_t* x, int64_t rows, int64_t columns, int64_t block,
                        float* amax);
AmaxFn BlockAmax(DType x);

// Turns each amax into the code of its scale, and replaces it with the operand that quantizes its
// block. Both arrays are padded to kTileMultiple.
using ScaleFn = void (*)(float* amax, size_t count, float limit, float floor, uint8_t* codes);
// For the MX rule, `scale` is float8_e8m0 and the operand is a multiplier; otherwise a divisor.
ScaleFn ChooseScales(DType scale);

}  // namespace quantd::cpu
