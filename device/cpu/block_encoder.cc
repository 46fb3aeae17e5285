#include "device/cpu/block_encoder.h"

#include <algorithm>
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

// Replaces each block's depth below zero with the code that zero gets, and stores that as an int8.
void ChooseZeroPoints(DType y, const float* scales, int64_t blocks, float* depths, uint8_t* codes) {
  WithFormat(FormatList<Int4, Int8>{}, y, [&]<class Format>(Format format) {
    for (int64_t i = 0; i < blocks; ++i) {
      const float zero = Format::kMin + depths[i] / scales[i];
      depths[i] = scalar::Decode(format, scalar::Encode(format, zero));
      codes[i] = static_cast<int8_t>(depths[i]);
    }
  });
}

}  // namespace

BlockEncoder::BlockEncoder(const BlockQuantize& c)
    : x_(c.x),
      y_(c.y),
      scale_(c.scales.dtype),
      block_(c.scales.grid.block_columns),
      in_pairs_(c.scales.grid.in_pairs),
      rule_{c.scales.is_mx() ? MxLimit(y_, c.dst_type_max) : c.dst_type_max, c.scale_floor,
            c.scales.global_scale},
      amax_(BlockAmax(x_)),
      range_(BlockRange(x_)),
      product_amax_(ProductAmax(x_)),
      choose_(ChooseScales(scale_)),
      pipeline_(
          Pipeline::Quantizing(x_, y_, c.scales.is_mx() ? Scaling::kMultiply : Scaling::kDivide)) {}

void BlockEncoder::Encode(const uint8_t* x, int64_t rows, int64_t columns, Outputs outputs,
                          Access access) const {
  // The last block of the last pair may be empty.
  if (in_pairs_) outputs.scales[2 * CeilDiv(columns, 2 * block_) - 1] = 0;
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
          outputs.zero_points ? outputs.zero_points + blocks : nullptr};
}

void BlockEncoder::EncodeAtOnce(const Matrix& x, Outputs outputs, Access access) const {
  const int64_t blocks = CeilDiv(x.columns, block_);
  absl::FixedArray<float, kInlineBlocks> scales(RoundUp(blocks, kTileMultiple));
  absl::FixedArray<float, kInlineBlocks> zero_points(outputs.zero_points ? scales.size() : 0);
  absl::FixedArray<uint8_t, kInlineBlocks * sizeof(float)> codes(scales.memsize());
  Operands operands = {scales.data()};
  if (outputs.zero_points) {
    range_(x, block_, zero_points.data(), scales.data());
  } else {
    amax_(x, block_, scales.data());
  }
  choose_(scales.data(), blocks, rule_, codes.data());
  std::memcpy(outputs.scales, codes.data(), BytesOf(scale_, blocks));
  if (outputs.zero_points) {
    ChooseZeroPoints(y_, scales.data(), blocks, zero_points.data(), outputs.zero_points);
    operands.zero_points = zero_points.data();
  }
  for (int64_t first = 0; first < x.rows * x.stride; first += x.stride) {
    pipeline_.RunScaled(x.bytes + BytesOf(x_, first), x.columns, outputs.y + BytesOf(y_, first),
                        {operands, blocks, block_}, 0, access);
  }
}

}  // namespace quantd::cpu
