#include "device/cpu/block_encoder.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "absl/container/fixed_array.h"
#include "device/scalar_rules.h"

namespace quantd::cpu {
namespace {

// How much of a single row is measured before it is encoded. With the next group, which is fetched
// meanwhile, it fits the L1 cache.
constexpr int64_t kGroupBytes = 16 * kKiB;
// With several rows, a group is this wide, and fits the L2 cache.
constexpr int64_t kGroupColumns = 2048;
// Fetched any earlier, the next group might have left the L2 cache again.
constexpr int64_t kLongestPrefetch = 128 * kKiB;
constexpr size_t kInlineBlocks = 256;

// What a block's scale is chosen for. It overflows only if the block holds an infinity.
float WidthOf(float low, float high) {
  const bool is_finite = std::isfinite(low) && std::isfinite(high);
  return is_finite ? std::min(high - low, Float32::kMax) : std::abs(low) + std::abs(high);
}

}  // namespace

BlockEncoder::BlockEncoder(const BlockQuantize& c)
    : x_(c.x),
      y_(c.y),
      scale_(c.scales.dtype),
      zero_point_(c.scales.zero_points.value_or(DType::kInt8)),
      block_(c.scales.grid.block_columns),
      has_even_blocks_(c.scales.is_mx() && !c.scales.grid.bands_in_pairs),
      rule_(c.scales.is_mx() ? ScaleRule{MxLimit(y_, c.dst_type_max), c.amax_floor}
                             : ScaleRule{c.dst_type_max, c.scale_floor, c.scales.global_scale,
                                         c.scale_ceiling.value_or(Float32::kMax)}),
      amax_(BlockAmax(x_)),
      range_(BlockRange(x_)),
      product_amax_(ProductAmax(x_)),
      choose_(ChooseScales(scale_)),
      pipeline_(Pipeline::Quantizing(
          x_, y_, c.scales.is_mx() ? Scaling::kMultiply : Scaling::kDivide, c.rounding)) {}

void BlockEncoder::Encode(const uint8_t* x, int64_t rows, int64_t columns, Outputs outputs,
                          Access access) const {
  // The last block of the last pair may be empty.
  if (has_even_blocks_) outputs.scales[2 * CeilDiv(columns, 2 * block_) - 1] = 0;
  const int64_t wanted = rows == 1 ? kGroupBytes / BytesOf(x_, 1) : kGroupColumns;
  // An even number of elements keeps 4-bit groups on whole bytes.
  const int64_t blocks = RoundUp(CeilDiv(wanted, block_), 1 + block_ % 2);
  const int64_t width = std::min(blocks * block_, columns);
  access.prefetch_bytes = std::min(BytesOf(x_, width), kLongestPrefetch);
  for (int64_t i = 0, first_block = 0; i < columns; i += width, first_block += blocks) {
    EncodeAtOnce({x + BytesOf(x_, i), rows, std::min(width, columns - i), columns},
                 Skip(outputs, i, first_block), access);
  }
}

void BlockEncoder::EncodeProducts(const uint8_t* x, const float* factors, Outputs outputs,
                                  Access access) const {
  float operand[kTileMultiple];
  uint8_t code[sizeof(operand)];
  operand[0] = product_amax_(x, factors, block_);
  choose_(operand, 1, rule_, code);
  std::memcpy(outputs.scales, code, BytesOf(scale_, 1));
  access.prefetch_bytes = std::min(BytesOf(x_, block_), kLongestPrefetch);
  pipeline_.RunScaled(x, block_, outputs.y, {.entries = {operand}, .factors = factors}, 0, access);
}

BlockEncoder::Outputs BlockEncoder::Skip(Outputs outputs, int64_t elements, int64_t blocks) const {
  return {outputs.y + BytesOf(y_, elements), outputs.scales + BytesOf(scale_, blocks),
          outputs.zero_points ? outputs.zero_points + BytesOf(zero_point_, blocks) : nullptr};
}

void BlockEncoder::ChooseByRange(int64_t blocks, float* low, float* high, uint8_t* codes,
                                 uint8_t* zero_points) const {
  float* const scales = low;
  float* const zeros = high;
  if (zero_point_ == DType::kFloat32) {
    for (int64_t i = 0; i < blocks; ++i) {
      // With a scale of 0, a block of equal values would be lost.
      const bool is_flat = low[i] == high[i] && rule_.floor == 0;
      scales[i] = is_flat ? std::abs(high[i]) : WidthOf(low[i], high[i]);
    }
    choose_(scales, blocks, rule_, codes);
    const float most = IsInteger(y_) ? LargestValue(y_) : rule_.limit / 2;
    for (int64_t i = 0; i < blocks; ++i)
      zeros[i] = scales[i] > 0 && std::isfinite(scales[i]) ? most - high[i] / scales[i] : 0;
    std::memcpy(zero_points, zeros, blocks * sizeof(float));
    return;
  }
  for (int64_t i = 0; i < blocks; ++i) {
    const float depth = low[i] > 0 ? 0 : std::abs(low[i]);
    scales[i] = WidthOf(-depth, high[i] < 0 ? 0 : std::abs(high[i]));
    zeros[i] = depth;
  }
  choose_(scales, blocks, rule_, codes);
  WithFormat(FormatList<Int4, Int8>{}, y_, [&]<class Format>(Format format) {
    for (int64_t i = 0; i < blocks; ++i) {
      zeros[i] =
          scalar::Decode(format, scalar::Encode(format, Format::kMin + zeros[i] / scales[i]));
      zero_points[i] = static_cast<int8_t>(zeros[i]);
    }
  });
}

void BlockEncoder::EncodeAtOnce(const Matrix& x, Outputs outputs, Access access) const {
  const int64_t blocks = CeilDiv(x.columns, block_);
  absl::FixedArray<float, kInlineBlocks> scales(RoundUp(blocks, kTileMultiple));
  absl::FixedArray<float, kInlineBlocks> zero_points(outputs.zero_points ? scales.size() : 0);
  absl::FixedArray<uint8_t, kInlineBlocks * sizeof(float)> codes(scales.memsize());
  Operands operands = {scales.data()};
  if (outputs.zero_points) {
    range_(x, block_, scales.data(), zero_points.data());
    ChooseByRange(blocks, scales.data(), zero_points.data(), codes.data(), outputs.zero_points);
    operands.zero_points = zero_points.data();
  } else {
    amax_(x, block_, scales.data());
    choose_(scales.data(), blocks, rule_, codes.data());
  }
  std::memcpy(outputs.scales, codes.data(), BytesOf(scale_, blocks));
  for (int64_t first = 0; first < x.rows * x.stride; first += x.stride) {
    pipeline_.RunScaled(x.bytes + BytesOf(x_, first), x.columns, outputs.y + BytesOf(y_, first),
                        {operands, blocks, block_}, 0, access);
  }
}

}  // namespace quantd::cpu
