// Turns a band of a weight's rows into a scheme's stored form and back, through the operators.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "checkpoint/operators.h"
#include "checkpoint/scheme.h"
#include "tensor/tensor.h"

namespace quantd {

// The bytes are those of the files. The specs are logical: int4 [N, K], not int32 [N, K / 8].
struct StoredBand {
  Tensor codes;
  Tensor scales;
  std::optional<Tensor> zero_points;  // In their words.
};

// The index of the first NaN or infinity in a float16, bfloat16, float32, float8_e4m3fn or
// float8_e8m0 tensor. Other dtypes are not looked at.
std::optional<int64_t> FindNonFinite(const Tensor& tensor);

// The rows of about `elements` elements that make whole blocks. At least one block's.
int64_t BandRows(const Block& block, int64_t columns, int64_t elements);

// The global scale with which the largest of some weights gets the largest scale.
float GlobalScaleFor(const Scheme& scheme, float amax);

// The scale with which `amax` becomes the largest FP8 value. It is finite and above 0 as `dtype`.
float Fp8ScaleFor(float amax, DType dtype);

// With which the operators quantize `weight` or some of its rows, but for the global scale.
Attributes QuantizationAttributes(const Scheme& scheme, const TensorSpec& weight);

// What they then return: y, scale and any zero_point. Each has rows that follow those of `weight`.
std::vector<NamedSpec> QuantizationOutputs(const Scheme& scheme, const TensorSpec& weight);

// Turns those outputs into the stored form.
absl::StatusOr<StoredBand> PackBand(const Operators& operators, const Scheme& scheme,
                                    Operators::Tensors outputs);

// Rounds to nearest, and packs. A block with a NaN or an infinity gets a scale that is not finite.
absl::StatusOr<StoredBand> EncodeBand(const Operators& operators, const Scheme& scheme,
                                      const Tensor& rows);

// Extra::kScaleBias for a band whose rows are paired, with `parts` columns.
Tensor ScaleBiases(const StoredBand& band, int64_t parts);

absl::StatusOr<Tensor> DecodeBand(const Operators& operators, const Scheme& scheme, StoredBand band,
                                  DType dtype);

// The transpose of `count` columns of a matrix, from `first`. Its elements fill whole bytes.
Tensor ColumnsAsRows(const Tensor& matrix, int64_t first, int64_t count);

}  // namespace quantd
