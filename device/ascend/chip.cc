#include "device/ascend/chip.h"

#include <fnmatch.h>

#include <algorithm>
#include <string>
#include <utility>

namespace quantd::ascend {
namespace {

using enum DType;
using enum Release;
using enum Work;

constexpr DTypeSet kHalves = {kFloat16, kBFloat16};
constexpr DTypeSet kFloats = kHalves + DTypeSet{kFloat32};
constexpr DTypeSet kFloat4s = {kFloat4E2M1, kFloat4E1M2};
constexpr DTypeSet kOcpFloat8s = {kFloat8E4M3, kFloat8E5M2};
constexpr DTypeSet kFloat8s = kOcpFloat8s + DTypeSet{kHiFloat8};
constexpr DTypeSet kBytes = {kInt8, kUint8};
constexpr DTypeSet kSignedCodes = {kInt8, kInt4};
constexpr DTypeSet kDividedCodes = {kInt8, kUint8, kInt32};
constexpr DTypeSet kIntegers = {kInt8, kUint8, kInt16, kUint16, kInt32, kUint32, kInt64};

// Before the 950, CANN does not say what a cast to a narrower integer does out of range.
constexpr Ability kFirstGeneration[] = {
    {kCast, kBytes, {kFloat16, kFloat32, kInt32}},
    {kCast, {kInt32}, {kInt64}},
    {kQuantizeRows, {kFloat16}, {kInt8}},
};

constexpr Ability k310P[] = {
    {kDivide, {kFloat16}, kDividedCodes}, {kMultiply, {kFloat32, kFloat16}, {kInt8}},
    {kDequantize, {kInt8}, {kFloat16}},   {kCast, kBytes, {kFloat16, kFloat32, kInt32}},
    {kCast, {kInt32}, {kInt64}},          {kPackScales, {kFloat32}, {kInt64}},
    {kQuantizeRows, {kFloat16}, {kInt8}},
};

constexpr Ability kA2AndA3[] = {
    {kDivide, kFloats, kDividedCodes},
    {kMultiply, kFloats, kSignedCodes},
    {kQuantizeNz, {kFloat32}, {kInt4}},
    {kDequantize, kSignedCodes, kHalves},
    {kCast, kFloats + kBytes, kFloats},
    {kCast, kBytes, {kInt32}},
    {kCast, {kInt32}, {kInt64}},
    {kPackScales, {kFloat32}, {kInt64}},
    {kFlatQuant, kHalves, {kInt4}},
    {kQuantizeRows, kHalves, kSignedCodes},
    {kQuantizeRanges, kHalves, kSignedCodes},
    {kQuantizeBlocks, kHalves, {kInt8}},
    {kMatmulUnscaled, {kInt8}, {kInt32}},
    {kMatmulPacked, kSignedCodes, {kFloat16}},
    {kMatmulPacked, {kInt8}, {kInt8}},
    {kMatmulByToken, kSignedCodes, kHalves},
};

// Of the casts, those are left out that round twice (int32 to bfloat16), that wrap at another width
// (float32 to uint8), or that run on the AI CPU, whose overflow is undefined.
constexpr Ability k950[] = {
    {kDivide, kFloats, kDividedCodes + kFloat8s},
    {kMultiply, kFloats, kSignedCodes + kFloat8s},
    {kDequantize, kSignedCodes, kHalves},
    {kDequantize, kFloat8s, kHalves, k9_1},
    {kCast, kFloats, kFloats + kFloat8s + kFloat4s + DTypeSet{kBool, kInt8, kInt32}},
    {kCast, kFloat8s + kFloat4s + kBytes, kFloats},
    {kCast, kFloat8s, kFloat4s},
    {kCast, kFloat4s, kFloat8s},
    {kCast, {kFloat32}, {kInt16, kInt64}},
    {kCast, {kFloat16}, {kInt16, kUint8}},
    {kCast, {kInt16, kInt32}, {kFloat16, kFloat32}},
    {kCast, kIntegers, kIntegers},
    {kCast, {kInt32}, {kInt4}},
    {kPackScales, {kFloat32}, {kInt64}},
    {kFlatQuant, kHalves, {kInt4}},
    {kFlatQuant, kHalves, {kFloat4E2M1}, k9_0},
    {kQuantizeRows, kHalves, kSignedCodes + kFloat8s},
    {kQuantizeColumns, kHalves, kSignedCodes + kFloat8s, k9_0},
    // Adding the zero point cancels most digits, which would move the small 8-bit floats by many
    // steps.
    {kQuantizeRanges, kHalves, kSignedCodes},
    // The kernel of CANN 8.5 writes the reciprocal of each scale.
    {kQuantizeBlocks, kHalves, kFloat8s, k9_0},
    {kQuantizeBlocks, kFloats, kFloat8s + DTypeSet{kInt8}, k9_2},
    {kQuantizeMx, kHalves, kFloat4s + kOcpFloat8s},
    {kQuantizeMx, {kFloat32}, kFloat4s + kOcpFloat8s, k9_1},
    // To 16 bits the kernel turns a NaN into 0, and only the 4-bit floats have none.
    {kDequantizeMx, kFloat4s, kFloats, k9_1},
    {kDequantizeMx, kOcpFloat8s, {kFloat32}, k9_1},
    {kMatmulUnscaled, {kInt8}, {kInt32}, k9_0},
    {kMatmulPacked, {kInt8}, kHalves + DTypeSet{kInt8}},
    {kMatmulPacked, {kInt4}, {kFloat16}, k9_1},
    {kMatmulPacked, kFloat8s, kFloats},
    {kMatmulByToken, {kInt8}, kHalves},
    {kMatmulByToken, {kInt4}, kHalves, k9_1},
    {kMatmulByToken, kFloat8s, kFloats},
    {kMatmulBlocks, kFloat8s, kFloats},
    // Only CANN 8.5 takes float4_e1m2 too.
    {kMatmulMx, kOcpFloat8s + DTypeSet{kFloat4E2M1}, kFloats},
};

constexpr BlockSize kOneRow[] = {{1}};
constexpr BlockSize k128Columns[] = {{128}};
constexpr BlockSize k950BlockRows[] = {{1}, {64, k9_2}, {128}, {256}, {512}};
constexpr BlockSize k950BlockColumns[] = {{64}, {128}, {192}, {256}};

constexpr Chip LikeA2(const char* family) {
  return {.family = family,
          .abilities = kA2AndA3,
          .has_infinity = true,
          .multiplies_without_axis = true,
          .multiplies_any_axis = k8_5,
          .smooths_rows = true,
          .block_rows = kOneRow,
          .block_columns = k128Columns,
          .longest_matmul_row = 65535};
}

constexpr Chip kChip910 = {
    .family = "first-generation 910", .abilities = kFirstGeneration, .row_multiple = 32};
constexpr Chip kChip310P = {
    .family = "310P", .abilities = k310P, .multiplies_without_axis = true, .row_multiple = 32};
constexpr Chip kChipA2 = LikeA2("A2");
constexpr Chip kChipA3 = LikeA2("A3");
constexpr Chip kChip950 = {.family = "950",
                           .abilities = k950,
                           .has_infinity = true,
                           .float_zero_points = true,
                           .multiplies_any_axis = k8_5,
                           .dequantizes_any_axis = k9_1,
                           .smooths_rows = true,
                           .block_rows = k950BlockRows,
                           .block_columns = k950BlockColumns,
                           .batches_blocks = k9_1,
                           .block_scales_show_nan = k9_1};

// The first match counts. "Ascend910B" with no digit is a first-generation chip.
constexpr std::pair<const char*, const Chip*> kSocNames[] = {
    {"Ascend310P*", &kChip310P}, {"Ascend910B[0-9]*", &kChipA2}, {"Ascend910_93*", &kChipA3},
    {"Ascend950*", &kChip950},   {"Ascend910_95*", &kChip950},   {"Ascend910[ABP]*", &kChip910},
};

}  // namespace

Release Chip::Since(Work work, DType from, DType to) const {
  Release first = kNever;
  for (const Ability& ability : abilities) {
    if (ability.work == work && ability.from.Has(from) && ability.to.Has(to))
      first = std::min(first, ability.since);
  }
  return first;
}

const Chip* FindChip(absl::string_view soc_name) {
  for (const auto& [pattern, chip] : kSocNames) {
    if (fnmatch(pattern, std::string(soc_name).c_str(), 0) == 0) return chip;
  }
  return nullptr;
}

}  // namespace quantd::ascend
