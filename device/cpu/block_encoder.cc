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

}  // namespace

BlockEncoder BlockEncoder::Dynamic(const BlockQuantize& quantize) {
  return {quantize.x,
          quantize.y,
          quantize.scale,
          quantize.grid.block_columns,
          quantize.dst_type_max,
          quantize.scale_floor};
}

BlockEncoder BlockEncoder::Mx(DType x, DType y, float dst_type_max) {
  return {x, y, DType::kFloat8E8M0, MxGrid::kBlock, MxLimit(y, dst_type_max), 0};
}

BlockEncoder::BlockEncoder(DType x, DType y, DType scale, int64_t block, float limit, float floor)
    : x_(x),
      y_(y),
      scale_(scale),
      block_(block),
      limit_(limit),
      floor_(floor),
      amax_(BlockAmax(x)),
      product_amax_(ProductAmax(x)),
      choose_(ChooseScales(scale)),
      pipeline_(Pipeline::Quantizing(
          x, y, scale == DType::kFloat8E8M0 ? Scaling::kMultiply : Scaling::kDivide)) {}

void BlockEncoder::Encode(const uint8_t* x, int64_t rows, int64_t columns, uint8_t* y,
                          uint8_t* scales, Access access) const {
  const int64_t wanted = rows == 1 ? kGroupBytes / BytesOf(x_, 1) : kGroupColumns;
  // An even number of elements keeps 4-bit groups on whole bytes.
  const int64_t blocks = RoundUp(CeilDiv(wanted, block_), 1 + block_ % 2);
  const int64_t width = std::min(blocks * block_, columns);
  access.prefetch_bytes = std::min(BytesOf(x_, width), kLongestPrefetch);
  for (int64_t i = 0; i < columns; i += width, scales += BytesOf(scale_, blocks)) {
    EncodeAtOnce({x + BytesOf(x_, i), rows, std::min(width, columns - i), columns},
                 y + BytesOf(y_, i), scales, access);
  }
}

void BlockEncoder::EncodeProducts(const uint8_t* x, const float* factors, uint8_t* y,
                                  uint8_t* scale, Access access) const {
  float operand[kTileMultiple];
  uint8_t code[sizeof(operand)];
  operand[0] = product_amax_(x, factors, block_);
  choose_(operand, 1, limit_, floor_, code);
  std::memcpy(scale, code, BytesOf(scale_, 1));
  access.prefetch_bytes = std::min(BytesOf(x_, block_), kLongestPrefetch);
  pipeline_.RunScaled(x, block_, y, {.entries = {operand}, .factors = factors}, 0, access);
}

void BlockEncoder::EncodePairs(const uint8_t* x, int64_t count, uint8_t* y, uint8_t* scales,
                               Access access) const {
  scales[2 * CeilDiv(count, MxGrid::kPair) - 1] = 0;
  Encode(x, 1, count, y, scales, access);
}

void BlockEncoder::EncodeAtOnce(const Matrix& x, uint8_t* y, uint8_t* scales, Access access) const {
  const int64_t blocks = CeilDiv(x.columns, block_);
  absl::FixedArray<float, kInlineBlocks> operands(RoundUp(blocks, kTileMultiple));
  absl::FixedArray<uint8_t, kInlineBlocks * sizeof(float)> codes(operands.memsize());
  amax_(x, block_, operands.data());
  choose_(operands.data(), blocks, limit_, floor_, codes.data());
  std::memcpy(scales, codes.data(), BytesOf(scale_, blocks));
  for (int64_t first = 0; first < x.rows * x.stride; first += x.stride) {
    pipeline_.RunScaled(x.bytes + BytesOf(x_, first), x.columns, y + BytesOf(y_, first),
                        {{operands.data()}, blocks, block_}, 0, access);
  }
}

}  // namespace quantd::cpu
