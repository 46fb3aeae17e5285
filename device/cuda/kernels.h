// The kernels, as functions that enqueue them. Pointers are to memory that the GPU can reach.
//
// A tiled kernel moves whole chunks, so an array starts on 32 bytes and has room to end with a
// whole chunk. A general kernel takes any shape and dtype, and uses nothing but the shared codec.
#pragma once

#include <cuda_runtime_api.h>

#include <array>
#include <cstdint>

#include "device/cuda/fragments.h"
#include "device/cuda/indexing.h"
#include "tensor/formats.h"

// Returns from the enclosing function if `call` fails.
#define QUANTD_CUDA_TRY(call)                                                   \
  do {                                                                          \
    if (const cudaError_t quantd_error = (call); quantd_error != cudaSuccess) { \
      return quantd_error;                                                      \
    }                                                                           \
  } while (false)

namespace quantd::cuda {

// HiFloat8 has no instruction and a long formula, so tiled kernels look up the codec's answers.
struct HiFloat8Tables {
  // Ties round away from zero, so only the sign, the exponent and four more bits decide a code.
  static constexpr int kKeyBits = 13;

  // Works out entry `i` of each table that has one.
  QUANTD_SCALAR_FN void Fill(uint32_t i) {
    codes[i] = scalar::Encode(HiFloat8{}, scalar::AsFloats(i << (32 - kKeyBits)));
    if (i < values.size())
      values[i] = scalar::Cast<false>(BFloat16{}, scalar::Decode(HiFloat8{}, i));
  }

  std::array<uint8_t, 1 << kKeyBits> codes;
  std::array<uint16_t, 256> values;  // As bfloat16, which holds them all.
};

struct Array {
  Array() = default;
  Array(void* start, DType type, const HiFloat8Tables* hifloat8 = nullptr)
      : data(static_cast<uint8_t*>(start)),
        tables(hifloat8),
        bits(BitsOf(type)),
        dtype(FormatDType(type)) {}

  uint8_t* data = nullptr;  // Null for an optional array that is absent.
  const HiFloat8Tables* tables = nullptr;
  uint32_t bits = 0;
  DType dtype = DType::kFloat32;
};

// What every kernel with scales works on.
struct Operands {
  Array x;
  Array y;
  Array scales;
  Array zero_points;
  uint32_t elements = 0;
  ScaleMap map;
  const float* smooth_scales = nullptr;  // With blocks, a factor for each column of x.
  bool seams_only = false;               // For a general kernel that follows a tiled one.
};

// How a block's largest magnitude becomes its scale.
struct ScaleRule {
  enum class Kind : uint8_t { kBlock, kFlatQuant, kMx };

  Kind kind = Kind::kBlock;
  float parameter = 0;  // dst_type_max, the clip ratio, or MxLimit.
  float scale_floor = 0;
};

// ---- Laying out resident inputs that are on the GPU already. They need no alignment.

// Entry i of `count` is value (i / run) % size, or its square.
struct Repetition {
  int64_t count = 0;
  int64_t run = 1;
  int64_t size = 1;
  bool squares = false;
};

cudaError_t RepeatGeneral(Array values, Repetition repetition, float* entries, cudaStream_t stream);
cudaError_t PackGeneral(Array matrix, Packing packing, Fragment* fragments, cudaStream_t stream);
cudaError_t FillHiFloat8Tables(HiFloat8Tables* tables, cudaStream_t stream);

// ---- Elementwise. Quantizing takes float32 scales and zero points, as does any Grain::kColumn.

// Rounds only integers other than to nearest. Takes a zero point that is not finite only for
// integers of 8 bits or more, whose conversion gives 0 for the NaN that it may cause.
cudaError_t QuantizeTiled(const Operands& operands, Scaling scaling, Rounding rounding,
                          cudaStream_t stream);
cudaError_t QuantizeGeneral(const Operands& operands, Scaling scaling, Rounding rounding,
                            cudaStream_t stream);

cudaError_t DequantizeTiled(const Operands& operands, cudaStream_t stream);
cudaError_t DequantizeGeneral(const Operands& operands, ScaleOrder order, cudaStream_t stream);

cudaError_t ConvertTiled(Array x, Array y, uint32_t elements, bool saturate, cudaStream_t stream);
cudaError_t ConvertGeneral(Array x, Array y, uint32_t elements, bool saturate, cudaStream_t stream);

cudaError_t PackScalesGeneral(const float* scales, const float* offsets, Array y, uint32_t elements,
                              bool round_scale, cudaStream_t stream);

// ---- Dynamic scales in one kernel. These write `operands.scales`.

using TiledBlockFormats = FormatList<Int8, Float8E4M3, Int4, HiFloat8, Float8E5M2>;
using TiledMxFormats = FormatList<Float4E2M1, Float8E4M3, Float4E1M2, Float8E5M2>;

cudaError_t QuantizeBlocksTiled(const Operands& operands, const Teams& teams, uint32_t blocks,
                                ScaleRule rule, cudaStream_t stream);
// For a grid that RowTeams can hold.
cudaError_t QuantizeRowsTiled(const Operands& operands, uint32_t columns, ScaleRule rule,
                              cudaStream_t stream);
// Takes rows of whole blocks, and leaves a row's spare scale code as it is.
cudaError_t QuantizeMxTiled(const Operands& operands, float limit, Rounding rounding,
                            cudaStream_t stream);

// ---- Dynamic scales in steps, for the blocks that those cannot hold.

// Raises each block's entry of `amax` to its largest magnitude.
cudaError_t FindAmaxTiled(const Operands& operands, float* amax, cudaStream_t stream);
cudaError_t FindAmaxGeneral(const Operands& operands, float* amax, cudaStream_t stream);

// What no other kernel can do, beyond a ScaleRule.
struct ScaleOptions {
  float amax_floor = 0;
  float scale_ceiling = Float32::kMax;
  ScaleOrder order;
};

// Writes `scales`, and replaces each amax with what its block is divided by (MX: multiplied by).
cudaError_t ChooseScalesGeneral(float* amax, Array scales, uint32_t blocks, ScaleRule rule,
                                ScaleOptions options, cudaStream_t stream);

// ---- FlatQuant

struct FlatOperands {
  Array x;
  Array y;
  Array scales;
  uint32_t tokens = 0;
  uint32_t rows = 0;
  uint32_t columns = 0;
  FlatTiling tiling;
  const Fragment* left = nullptr;
  const Fragment* right = nullptr;  // Null to skip that product, in TransformGeneral only.
};

// Both products, the amax and the packing, for one of kFusedTilings.
cudaError_t FlatQuantFused(const FlatOperands& operands, ScaleRule rule, cudaStream_t stream);

// Both products for any size. Writes u to `operands.y`, as float32 or bfloat16.
cudaError_t TransformGeneral(const FlatOperands& operands, cudaStream_t stream);

}  // namespace quantd::cuda
