// The operators of docs/operators.md, written to be plainly right rather than fast. They check
// nothing: the arguments must be ones that the service accepts.
#pragma once

#include <cmath>
#include <cstdint>
#include <optional>

#include "tensor/tensor.h"
#include "tests/reference/numbers.h"

namespace quantd::reference {

// The ways in which an inexact device may stray from the definitions. By default, none.
struct Deviation {
  // Moves each normal result of a float32 division this many steps away from zero.
  int quotient_ulps = 0;  // An element by its scale.
  int scale_ulps = 0;     // An amax by the largest code.
  // A cast to a 4-bit float rounds to bfloat16 first.
  bool through_bfloat16 = false;
};

struct Quantized {
  Tensor y;
  Tensor scale;
};

struct QuantizeOptions {
  DType dtype = DType::kInt8;   // Taken at its word: kInt32 never means kInt4x8.
  std::optional<int64_t> axis;  // Unset, 1 in divide mode and -1 in multiply mode.
  bool div_mode = true;
  bool sqrt_mode = false;
  RoundMode round_mode = RoundMode::kNearest;
  bool nz = false;
};
Tensor Quantize(const Tensor& x, const Tensor& scales, const std::optional<Tensor>& zero_points,
                const QuantizeOptions& options, const Deviation& deviation = {});

// With Reinterpret, this is dtype_cast_backward too.
Tensor DTypeCast(const Tensor& x, DType dtype, bool saturate = false,
                 const Deviation& deviation = {});

Tensor TransQuantParam(const Tensor& scale, const std::optional<Tensor>& offset,
                       int64_t round_mode = 0);

struct FlatQuantOptions {
  DType dtype = DType::kInt4;
  float clip_ratio = 1;
  float dst_type_max = 0;
  std::optional<Tensor> group_list;
  int64_t group_list_type = 0;
};
Quantized FlatQuant(const Tensor& x, const Tensor& p1, const Tensor& p2,
                    const FlatQuantOptions& options = {}, const Deviation& deviation = {});

// FlatQuant's u, as float32 in x's shape. Each sum is taken in float64.
Tensor KroneckerTransform(const Tensor& x, const Tensor& p1, const Tensor& p2);

struct DynamicOptions {
  DType dtype = DType::kInt8;
  float dst_type_max = 0;
  DType scale_dtype = DType::kFloat32;
  float scale_floor = 0;
  float global_scale = 1;
  float scale_ceiling = INFINITY;
  std::optional<Tensor> group_index;
  DType zero_point_dtype = DType::kInt8;
};
Quantized DynamicQuant(const Tensor& x, const std::optional<Tensor>& smooth_scales,
                       const DynamicOptions& options = {}, const Deviation& deviation = {});

struct BlockSize {
  int64_t rows = 1;
  int64_t columns = 128;
};
Quantized DynamicBlockQuant(const Tensor& x, BlockSize block, const DynamicOptions& options = {},
                            const Deviation& deviation = {});

struct WithZeroPoints {
  Tensor y;
  Tensor scale;
  Tensor zero_point;
};
WithZeroPoints DynamicAsymmetricQuant(const Tensor& x, BlockSize block,
                                      const DynamicOptions& options);

struct MxBlock {
  int64_t axis = -1;
  int64_t size = 32;
  int64_t rows = 1;
};
struct MxOptions {
  MxBlock block;
  RoundMode round_mode = RoundMode::kNearest;
  float max_low_bound = 0;
};
Quantized DynamicMxQuant(const Tensor& x, DType dtype = DType::kFloat4E2M1, float dst_type_max = 0,
                         const MxOptions& options = {});

struct DequantizeOptions {
  DType dtype = DType::kFloat32;
  std::optional<int64_t> axis;
  std::optional<BlockSize> block;
  float global_scale = 1;
  MxBlock mx;
};
Tensor Dequantize(const Tensor& x, const Tensor& scales, const std::optional<Tensor>& zero_points,
                  const DequantizeOptions& options = {});

Tensor WholeAmax(const Tensor& x);

}  // namespace quantd::reference
