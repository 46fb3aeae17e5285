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
// Fetched any earlier, the next group might have left the L2 cache again.
constexpr int64_t kLongestPrefetch = 128 * kKiB;
constexpr size_t kInlineBlocks = 256;

}  // namespace

BlockEncoder BlockEncoder::Dynamic(DType x, const BlockQuantize& quantize) {
  return {x,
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
      choose_(ChooseScales(scale)),
      pipeline_(Pipeline::Quantizing(
          x, y, scale == DType::kFloat8E8M0 ? Scaling::kMultiply : Scaling::kDivide)) {}

void BlockEncoder::Encode(const uint8_t* x, int64_t rows, int64_t columns, uint8_t* y,
                          uint8_t* scales, Access access) const {
  if (rows > 1) return EncodeAtOnce(x, rows, columns, y, scales, access);
  // An even number of elements keeps 4-bit groups on whole bytes.
  const int64_t blocks = RoundUp(CeilDiv(kGroupBytes, BytesOf(x_, block_)), 1 + block_ % 2);
  const int64_t group_bytes = BytesOf(x_, std::min(blocks * block_, columns));
  if (access.prefetch_bytes == 0) access.prefetch_bytes = std::min(group_bytes, kLongestPrefetch);
  for (int64_t i = 0; i < columns; i += blocks * block_, scales += BytesOf(scale_, blocks)) {
    EncodeAtOnce(x + BytesOf(x_, i), 1, std::min(blocks * block_, columns - i), y + BytesOf(y_, i),
                 scales, access);
  }
}

void BlockEncoder::EncodePairs(const uint8_t* x, int64_t count, uint8_t* y, uint8_t* scales, Access access) const {
  scales[2 * CeilDiv(count, MxGrid::kPair) - 1] = 0;
  Encode(x, 1, count, y, scales, access);
}

void BlockEncoder::EncodeAtOnce(const uint8_t* x, int64_t rows, int64_t columns, uint8_t* y,
                                uint8_t* scales, Access access) const {
  const int64_t blocks = CeilDiv(columns, block_);
  absl::FixedArray<float, kInlineBlocks> operands(RoundUp(blocks, kTileMultiple));
  absl::FixedArray<uint8_t, kInlineBlocks * sizeof(float)> codes(operands.memsize());
  amax_(x, rows, columns, block_, operands.data());
  choose_(operands.data(), blocks, limit_, floor_, codes.data());
  std::memcpy(scales, codes.data(), BytesOf(scale_, blocks));
  for (int64_t row = 0; row < rows; ++row) {
    pipeline_.RunScaled(x + BytesOf(x_, row * columns), columns, y + BytesOf(y_, row * columns),
                        {{operands.data()}, blocks, block_}, 0, access);
  }
}

}  // namespace quantd::cpu
