#include "checkpoint/band_codec.h"

#include <algorithm>
#include <cstring>
#include <string>
#include <utility>

#include "base/math.h"
#include "base/status_macros.h"
#include "tensor/buffer.h"

namespace quantd {
namespace {

// Loaders divide by scales, so that of a zero block must not be zero, in any dtype they cast it to.
constexpr double kScaleFloor = 0x1p-23;

Attributes BlockSizes(const Block& block, int64_t columns) {
  return {{"row_block_size", block.rows},
          {"col_block_size", block.columns == Block::kWholeRow ? columns : block.columns}};
}

// Converts 4-bit codes between two's complement and offset binary, either way.
absl::Cord FlipNibbleSigns(const absl::Cord& bytes) {
  const Buffer flipped = Buffer::Allocate(bytes.size());
  uint8_t* next = flipped.data();
  for (const absl::string_view piece : bytes.Chunks()) {
    next = std::transform(piece.begin(), piece.end(), next, [](char c) { return c ^ 0x88; });
  }
  return flipped.Share();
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

// A value is not finite if every bit of its exponent is set.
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

absl::StatusOr<StoredBand> EncodeBand(const Operators& operators, const Scheme& scheme,
                                      const Tensor& rows) {
  const bool is_mx = scheme.scale == ScaleKind::kExponent;
  const bool widens = scheme.scale == ScaleKind::kWidenedBFloat16;
  Attributes attributes = {{"dtype", std::string(NameOf(scheme.codes))},
                           {"dst_type_max", scheme.dst_type_max}};
  if (!is_mx) {
    attributes.merge(BlockSizes(scheme.block, rows.spec.shape[1]));
    attributes["scale_dtype"] = std::string(NameOf(widens ? DType::kBFloat16 : rows.spec.dtype));
    attributes["scale_floor"] = kScaleFloor;
  }
  QUANTD_ASSIGN_OR_RETURN(Operators::Tensors outputs,
                          operators.Run(is_mx ? "dynamic_mx_quant" : "dynamic_block_quant",
                                        {{"x", rows}}, std::move(attributes)));
  StoredBand band = {std::move(outputs["y"]), std::move(outputs["scale"])};

  if (scheme.offset_nibbles) band.codes.bytes = FlipNibbleSigns(band.codes.bytes);
  if (widens) {
    QUANTD_ASSIGN_OR_RETURN(band.scales, operators.Cast(band.scales, DType::kFloat32));
  }
  if (is_mx) {  // The operator pads each row's scales to pairs, and the files do not.
    const int64_t blocks = CeilDiv(rows.spec.shape[1], scheme.block.columns);
    band.scales.bytes = ResizeRows(band.scales.bytes, RoundUp(blocks, 2), blocks);
    band.scales.spec.shape = {rows.spec.shape[0], blocks};
  }
  return band;
}

absl::StatusOr<Tensor> DecodeBand(const Operators& operators, const Scheme& scheme, StoredBand band,
                                  DType dtype) {
  if (scheme.offset_nibbles) band.codes.bytes = FlipNibbleSigns(band.codes.bytes);
  if (scheme.scale == ScaleKind::kExponent) {
    const int64_t blocks = band.scales.spec.shape[1];
    band.scales.bytes = ResizeRows(band.scales.bytes, blocks, RoundUp(blocks, 2));
    band.scales.spec.shape = {band.scales.spec.shape[0], CeilDiv(blocks, 2), 2};
  } else if (band.scales.spec.dtype == DType::kFloat8E8M0) {  // The operator would take it for MX.
    QUANTD_ASSIGN_OR_RETURN(band.scales, operators.Cast(band.scales, DType::kFloat32));
  }
  Attributes attributes = BlockSizes(scheme.block, band.codes.spec.shape[1]);
  attributes["dtype"] = std::string(NameOf(dtype));
  QUANTD_ASSIGN_OR_RETURN(Operators::Tensors outputs,
                          operators.Run("dequantize", {{"x", band.codes}, {"scales", band.scales}},
                                        std::move(attributes)));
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
