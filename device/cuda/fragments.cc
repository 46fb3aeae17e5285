#include "device/cuda/fragments.h"

#include "base/math.h"
#include "device/cuda/indexing.h"

namespace quantd::cuda {
namespace {

// Cuts a square operand of `steps` x `steps` tiles into fragments, a column of tiles at a time.
template <class ElementAt>
std::vector<Fragment> Pack(DType dtype, int steps, const ElementAt& element_at) {
  const auto code_at = [&](int row, int column) {
    const float value = element_at(row, column);
    return dtype == DType::kFloat16 ? scalar::Cast<false>(Float16{}, value)
                                    : scalar::Cast<false>(BFloat16{}, value);
  };
  std::vector<Fragment> fragments;
  fragments.reserve(size_t{kWarpThreads} * steps * steps);
  for (int tile = 0; tile < steps * steps; ++tile) {
    for (int lane = 0; lane < static_cast<int>(kWarpThreads); ++lane) {
      Fragment& fragment = fragments.emplace_back();
      for (int word = 0; word < 4; ++word) {
        const int row = tile % steps * kStep + lane / 4 + word % 2 * 8;
        const int column = tile / steps * kStep + lane % 4 * 2 + word / 2 * 8;
        fragment.words[word] = code_at(row, column) | code_at(row, column + 1) << 16;
      }
    }
  }
  return fragments;
}

float PaddedElement(const std::vector<float>& matrix, int64_t size, int64_t row, int64_t column) {
  return row < size && column < size ? matrix[row * size + column] : 0;
}

}  // namespace

std::optional<FlatTiling> FusedTiling(const FlatQuant& flat) {
  if (flat.right.empty()) return std::nullopt;
  for (const FlatTiling& tiling : kFusedTilings) {
    const int64_t width = int64_t{tiling.strips} * kStripColumns;
    // Up to half of a row may be padding, but not for MX blocks, which run on into the next row.
    const bool pads = flat.y != DType::kFloat4E2M1 && flat.columns % kChunkElements == 0 &&
                      flat.columns < width && 2 * flat.columns >= width;
    if (flat.rows <= int64_t{tiling.steps} * kStep && (flat.columns == width || pads))
      return tiling;
  }
  return std::nullopt;
}

FlatTiling TilingOf(const FlatQuant& flat) {
  return FusedTiling(flat).value_or(
      FlatTiling{static_cast<int>(CeilDiv(flat.rows, kStep)),
                 static_cast<int>(CeilDiv(flat.columns, kStripColumns))});
}

std::vector<Fragment> PackLeft(const FlatQuant& flat, FlatTiling tiling) {
  return Pack(flat.x, tiling.steps, [&](int row, int column) {
    return PaddedElement(flat.left, flat.rows, row, column);
  });
}

std::vector<Fragment> PackRight(const FlatQuant& flat, FlatTiling tiling) {
  if (flat.right.empty()) return {};
  return Pack(flat.x, tiling.strips * kStripColumns / kStep, [&](int position, int depth) {
    const int within = position % kStripColumns;
    return PaddedElement(flat.right, flat.columns, depth, position - within + StripColumn(within));
  });
}

}  // namespace quantd::cuda
