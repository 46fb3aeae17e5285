// The SIMD loops that the CPU kernels are made of. Each function here returns the loop that was
// compiled for the best instruction set of this processor, so a kernel dispatches only once.
#pragma once

#include <cstddef>
#include <cstdint>

#include "base/math.h"
#include "device/computation.h"
#include "tensor/dtype.h"

namespace quantd::cpu {

// A tile's float32 values and its scales stay in the L1 cache between loops.
inline constexpr int64_t kTileElements = 1024;
// A loop takes a multiple of this many elements. Pipeline pads the rest.
inline constexpr int64_t kTileMultiple = 64;
// A loop reads the operands of runs of at least 2^kLeastShift elements as they are.
inline constexpr int kLeastShift = 4;

struct Operands {
  const float* scales = nullptr;       // Null if there are none.
  const float* zero_points = nullptr;  // Likewise.

  Operands From(int64_t entry) const {
    return {scales ? scales + entry : nullptr, zero_points ? zero_points + entry : nullptr};
  }
};

// How a loop treats memory. No result depends on it.
struct Access {
  // How far ahead of its input it asks for memory.
  int64_t prefetch_bytes = 8 * kKiB;
  // Saves reading an output's memory before it is written. That pays if the output would have left
  // the cache before its reader comes. The thread must call hwy::FlushStream afterwards.
  bool bypass_cache = false;
};

// Maps `count` elements of x to y. Neither need be aligned, unless y bypasses the cache.
struct Tile {
  const uint8_t* x = nullptr;
  uint8_t* y = nullptr;
  int64_t count = 0;
  // Element i uses entry (first + i) >> shift. A shift other than 0 is at least kLeastShift, and
  // then `first` is a multiple of 2^kLeastShift.
  Operands operands;
  int64_t first = 0;
  int shift = 0;
  // When quantizing, x is first multiplied by these, one for each element, if there are any.
  const float* factors = nullptr;
  // Branching on these costs a loop nothing, and a loop for each would take long to compile.
  Scaling scaling = Scaling::kDivide;
  Rounding rounding = Rounding::kNearest;
  Access access;
};

using TileFn = void (*)(const Tile& tile);

// encode(x / scale + zero_point), or with a product.
TileFn QuantizeTile(DType x, DType y);

// y((x - zero_point) * scale). Without operands it is a cast.
TileFn DequantizeTile(DType x, DType y);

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

struct Matrix {
  const uint8_t* bytes = nullptr;
  int64_t rows = 1;
  int64_t columns = 0;
  int64_t stride = columns;  // The elements from one row to the next.
};

// Writes the amax of each block of `block` columns of a matrix, over all its rows. `amax` is padded
// to kTileMultiple.
using AmaxFn = void (*)(const Matrix& x, int64_t block, float* amax);
AmaxFn BlockAmax(DType x);

// Writes the least and the greatest value of each such block. A NaN shows in one of them.
using RangeFn = void (*)(const Matrix& x, int64_t block, float* low, float* high);
RangeFn BlockRange(DType x);

// The amax of the products of `count` elements and their factors.
using ProductAmaxFn = float (*)(const uint8_t* x, const float* factors, int64_t count);
ProductAmaxFn ProductAmax(DType x);

// The arguments of BlockScaleCode. For MxScaleCode, `floor` is that of the amax.
struct ScaleRule {
  float limit = 0;
  float floor = 0;
  float global_scale = 1;
  float ceiling = Float32::kMax;
};

// Turns each amax into the code of its scale, and replaces it with the operand that quantizes its
// block. Both arrays are padded to kTileMultiple.
using ScaleFn = void (*)(float* amax, size_t count, ScaleRule rule, uint8_t* codes);
// For the MX rule, `scale` is float8_e8m0 and the operand is a multiplier; otherwise a divisor.
ScaleFn ChooseScales(DType scale);

}  // namespace quantd::cpu
