#include "checkpoint/band_codec.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <string>
#include <utility>
#include <vector>

#include "base/math.h"
#include "base/status_macros.h"
#include "tensor/buffer.h"
#include "tensor/formats.h"

namespace quantd {
namespace {

// Loaders divide by scales, so that of a zero block must not be zero, in any dtype they cast it to.
constexpr double kScaleFloor = 0x1p-23;
constexpr float kLargestFloat16 = 65504;

Attributes BlockSizes(const Block& block, int64_t columns) {
  return {{"row_block_size", block.rows},
          {"col_block_size", block.columns == Block::kWholeRow ? columns : block.columns}};
}

// Converts codes between two's complement and offset binary, either way.
absl::Cord FlipSigns(const Tensor& codes) {
  const uint8_t signs = BitsOf(codes.spec.dtype) == 4 ? 0x88 : 0x80;
  const Buffer flipped = Buffer::Allocate(codes.bytes.size());
  uint8_t* next = flipped.data();
  for (const absl::string_view piece : codes.bytes.Chunks()) {
    next = std::transform(piece.begin(), piece.end(), next, [signs](char c) { return c ^ signs; });
  }
  return flipped.Share();
}

// Converts 4-bit codes from bytes of two columns to bytes of two rows, or back.
template <bool kToRows>
absl::Cord Regroup(Tensor codes) {
  const int64_t half = codes.spec.shape[1] / 2;
  const auto* in = reinterpret_cast<const uint8_t*>(codes.bytes.Flatten().data());
  const Buffer result = Buffer::Allocate(codes.bytes.size());
  for (int64_t pair = 0; pair < result.size(); pair += 2 * half) {
    const uint8_t* const from = in + pair;
    uint8_t* const to = result.data() + pair;
    for (int64_t i = 0; i < half; ++i) {
      const uint8_t first = from[kToRows ? i : 2 * i];
      const uint8_t second = from[kToRows ? half + i : 2 * i + 1];
      to[kToRows ? 2 * i : i] = (first & 0x0F) | second << 4;
      to[kToRows ? 2 * i + 1 : half + i] = first >> 4 | (second & 0xF0);
    }
  }
  return result.Share();
}

template <class T>
Tensor TensorOf(TensorSpec spec, const std::vector<T>& values) {
  const absl::string_view bytes(reinterpret_cast<const char*>(values.data()), spec.num_bytes());
  return {std::move(spec), absl::Cord(bytes)};
}

Tensor PackZeroPoints(const Tensor& zero_points) {
  const int64_t rows = zero_points.spec.shape[0];
  const int64_t groups = zero_points.spec.shape[1];
  const std::string values(zero_points.bytes);
  std::vector<uint32_t> words(CeilDiv(rows, 8) * groups);
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t i = 0; i < groups; ++i)
      words[row / 8 * groups + i] |= (values[row * groups + i] + 8U) % 16 << row % 8 * 4;
  }
  return TensorOf({DType::kInt32, {CeilDiv(rows, 8), groups}}, words);
}

Tensor UnpackZeroPoints(const Tensor& packed, int64_t rows) {
  const int64_t groups = packed.spec.shape[1];
  std::vector<uint32_t> words(packed.spec.num_elements());
  CopyTo(packed.bytes, words.data());
  std::vector<int8_t> values(rows * groups);
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t i = 0; i < groups; ++i)
      values[row * groups + i] =
          static_cast<int8_t>((words[row / 8 * groups + i] >> row % 8 * 4) % 16 - 8);
  }
  return TensorOf({DType::kInt8, {rows, groups}}, values);
}

absl::StatusOr<Operators::Tensors> Quantize(const Operators& operators, const Scheme& scheme,
                                            const Tensor& rows) {
  Attributes attributes = QuantizationAttributes(scheme, rows.spec);
  if (scheme.has(Extra::kGlobalScale)) attributes["global_scale"] = scheme.global_scale;
  const char* const op = scheme.scale == ScaleKind::kExponent ? "dynamic_mx_quant"
                         : scheme.has(Extra::kZeroPoints)     ? "dynamic_asymmetric_quant"
                                                              : "dynamic_block_quant";
  return operators.Run(op, {{"x", rows}}, std::move(attributes));
}

// Cuts each row of `from` bytes to `to` bytes, or pads it with zeros.
absl::Cord ResizeRows(const absl::Cord& bytes, int64_t from, int64_t to) {
  if (from == to) return bytes;
  const std::string source(bytes);
  const int64_t rows = source.size() / from;
  std::string resized(rows * to, '\0');
  for (int64_t row = 0; row < rows; ++row) {
    source.copy(resized.data() + row * to, std::min(from, to), row * from);
  }
  return absl::Cord(std::move(resized));
}

// Takes a few rows at a time, so that each line of the cache is used up while it is there.
template <int64_t kSize>
void Transpose(const char* in, int64_t rows, int64_t columns, int64_t stride, uint8_t* out) {
  constexpr int64_t kRowsAtOnce = 64 / kSize;
  for (int64_t top = 0; top < rows; top += kRowsAtOnce) {
    const int64_t bottom = std::min(top + kRowsAtOnce, rows);
    for (int64_t column = 0; column < columns; ++column) {
      for (int64_t row = top; row < bottom; ++row) {
        std::memcpy(out + (column * rows + row) * kSize, in + (row * stride + column) * kSize,
                    kSize);
      }
    }
  }
}

// A value is not finite if every bit of its exponent is set, or in E4M3 every bit but its sign.
template <class Word>
std::optional<int64_t> FindFullExponent(absl::Cord cord, Word exponent) {
  const absl::string_view bytes = cord.Flatten();
  const size_t count = bytes.size() / sizeof(Word);
  const auto exponent_at = [&](size_t i) -> Word {
    Word word;
    std::memcpy(&word, bytes.data() + i * sizeof(Word), sizeof(Word));
    return word & exponent;
  };
  // A loop without an exit is vectorized.
  Word found = 0;
  for (size_t i = 0; i < count; ++i) found |= exponent_at(i) == exponent ? 1 : 0;
  if (found == 0) return std::nullopt;
  size_t first = 0;
  while (exponent_at(first) != exponent) ++first;
  return first;
}

}  // namespace

std::optional<int64_t> FindNonFinite(const Tensor& tensor) {
  switch (tensor.spec.dtype) {
    case DType::kFloat8E8M0:
      return FindFullExponent<uint8_t>(tensor.bytes, 0xFF);
    case DType::kFloat8E4M3:
      return FindFullExponent<uint8_t>(tensor.bytes, 0x7F);
    case DType::kFloat16:
      return FindFullExponent<uint16_t>(tensor.bytes, 0x7C00);
    case DType::kBFloat16:
      return FindFullExponent<uint16_t>(tensor.bytes, 0x7F80);
    case DType::kFloat32:
      return FindFullExponent<uint32_t>(tensor.bytes, 0x7F80'0000);
    default:
      return std::nullopt;
  }
}

int64_t BandRows(const Block& block, int64_t columns, int64_t elements) {
  return std::max<int64_t>(elements / columns / block.rows, 1) * block.rows;
}

float GlobalScaleFor(const Scheme& scheme, float amax) {
  const float scale = Float8E4M3::kMax * LargestValue(scheme.codes) / amax;
  return std::isnormal(scale) ? scale : 1;
}

float Fp8ScaleFor(float amax, DType dtype) {
  const float largest = dtype == DType::kFloat16 ? kLargestFloat16 : amax;
  return std::max<float>(std::min(amax / Float8E4M3::kMax, largest), kScaleFloor);
}

Attributes QuantizationAttributes(const Scheme& scheme, const TensorSpec& weight) {
  Attributes attributes = {{"dtype", std::string(NameOf(scheme.codes))}};
  if (!scheme.has(Extra::kZeroPoints)) attributes["dst_type_max"] = scheme.dst_type_max;
  if (scheme.scale == ScaleKind::kExponent) return attributes;
  attributes.merge(BlockSizes(scheme.block, weight.shape[1]));
  attributes["scale_dtype"] = std::string(NameOf(scheme.scale_dtype(weight.dtype)));
  attributes["scale_floor"] =
      scheme.scale == ScaleKind::kFloat8 ? Float8E4M3::kSmallest : kScaleFloor;
  return attributes;
}

std::vector<NamedSpec> QuantizationOutputs(const Scheme& scheme, const TensorSpec& weight) {
  Shape grid = BlockCounts(scheme.block, weight.shape);
  if (scheme.scale == ScaleKind::kExponent) grid = {grid[0], CeilDiv(grid[1], 2), 2};
  std::vector<NamedSpec> outputs = {{"y", {scheme.codes, weight.shape}},
                                    {"scale", {scheme.scale_dtype(weight.dtype), grid}}};
  if (scheme.has(Extra::kZeroPoints)) outputs.push_back({"zero_point", {DType::kInt8, grid}});
  return outputs;
}

absl::StatusOr<StoredBand> PackBand(const Operators& operators, const Scheme& scheme,
                                    Operators::Tensors outputs) {
  StoredBand band = {std::move(outputs["y"]), std::move(outputs["scale"])};
  if (scheme.has(Extra::kZeroPoints)) band.zero_points = PackZeroPoints(outputs["zero_point"]);
  if (scheme.offsets_codes) band.codes.bytes = FlipSigns(band.codes);
  if (scheme.pairs_rows) band.codes.bytes = Regroup<true>(band.codes);
  if (scheme.scale == ScaleKind::kWidenedBFloat16) {
    QUANTD_ASSIGN_OR_RETURN(band.scales, operators.Cast(band.scales, DType::kFloat32));
  }
  if (scheme.scale == ScaleKind::kExponent) {
    // The operator pads each row's scales to pairs, and the files do not.
    band.scales.spec.shape = BlockCounts(scheme.block, band.codes.spec.shape);
    const int64_t blocks = band.scales.spec.shape[1];
    band.scales.bytes = ResizeRows(band.scales.bytes, RoundUp(blocks, 2), blocks);
  }
  return band;
}

absl::StatusOr<StoredBand> EncodeBand(const Operators& operators, const Scheme& scheme,
                                      const Tensor& rows) {
  QUANTD_ASSIGN_OR_RETURN(Operators::Tensors outputs, Quantize(operators, scheme, rows));
  return PackBand(operators, scheme, std::move(outputs));
}

Tensor ScaleBiases(const StoredBand& band, int64_t parts) {
  const int64_t rows = band.codes.spec.shape[0];
  const int64_t width = band.codes.spec.shape[1] / parts;
  const std::vector<float> scales = ToFloats(band.scales);
  absl::Cord bytes = band.codes.bytes;
  const auto* codes = reinterpret_cast<const int8_t*>(bytes.Flatten().data());
  std::vector<float> biases(rows * parts);
  for (int64_t row = 0; row < rows; row += 2) {
    for (int64_t part = 0; part < parts; ++part, codes += width) {
      int32_t first = 0;
      int32_t second = 0;
      for (int64_t i = 0; i < width; ++i) {
        first += static_cast<int8_t>(codes[i] << 4) >> 4;
        second += codes[i] >> 4;
      }
      biases[row * parts + part] = static_cast<float>(8 * first) * scales[row];
      biases[(row + 1) * parts + part] = static_cast<float>(8 * second) * scales[row + 1];
    }
  }
  return TensorOf({DType::kFloat32, {rows, parts}}, biases);
}

absl::StatusOr<Tensor> DecodeBand(const Operators& operators, const Scheme& scheme, StoredBand band,
                                  DType dtype) {
  if (scheme.offsets_codes) band.codes.bytes = FlipSigns(band.codes);
  if (scheme.pairs_rows) band.codes.bytes = Regroup<false>(band.codes);
  if (scheme.scale == ScaleKind::kExponent) {
    const int64_t blocks = band.scales.spec.shape[1];
    band.scales.bytes = ResizeRows(band.scales.bytes, blocks, RoundUp(blocks, 2));
    band.scales.spec.shape = {band.scales.spec.shape[0], CeilDiv(blocks, 2), 2};
  } else if (band.scales.spec.dtype == DType::kFloat8E8M0) {  // The operator would take it for MX.
    QUANTD_ASSIGN_OR_RETURN(band.scales, operators.Cast(band.scales, DType::kFloat32));
  }
  Attributes attributes = BlockSizes(scheme.block, band.codes.spec.shape[1]);
  attributes["dtype"] = std::string(NameOf(dtype));
  if (scheme.has(Extra::kGlobalScale)) attributes["global_scale"] = scheme.global_scale;
  Operators::Tensors inputs = {{"x", band.codes}, {"scales", band.scales}};
  if (band.zero_points)
    inputs["zero_points"] = UnpackZeroPoints(*band.zero_points, band.codes.spec.shape[0]);
  QUANTD_ASSIGN_OR_RETURN(Operators::Tensors outputs,
                          operators.Run("dequantize", inputs, std::move(attributes)));
  return std::move(outputs["y"]);
}

Tensor ColumnsAsRows(const Tensor& matrix, int64_t first, int64_t count) {
  const int64_t rows = matrix.spec.shape[0];
  const int64_t size = BytesOf(matrix.spec.dtype, 1);
  const auto transpose = size == 1   ? Transpose<1>
                         : size == 2 ? Transpose<2>
                         : size == 4 ? Transpose<4>
                                     : Transpose<8>;
  absl::Cord bytes = matrix.bytes;
  const Buffer result = Buffer::Allocate(rows * count * size);
  transpose(bytes.Flatten().data() + first * size, rows, count, matrix.spec.shape[1],
            result.data());
  return {{matrix.spec.dtype, {count, rows}}, result.Share()};
}

}  // namespace quantd
