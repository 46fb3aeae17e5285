#include "device/cuda/fragments.h"

#include "base/math.h"

namespace quantd::cuda {
namespace {

std::vector<Fragment> Pack(const std::vector<float>& matrix, DType dtype, Packing packing) {
  const auto code_of = [&](uint32_t element) {
    return dtype == DType::kFloat16 ? scalar::Cast<false>(Float16{}, matrix[element])
                                    : scalar::Cast<false>(BFloat16{}, matrix[element]);
  };
  std::vector<Fragment> fragments(packing.fragments());
  for (uint32_t i = 0; i < fragments.size(); ++i) fragments[i] = packing.FragmentAt(i, code_of);
  return fragments;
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

Packing Packing::OfLeft(const FlatQuant& flat, FlatTiling tiling) {
  return {static_cast<uint32_t>(flat.rows), static_cast<uint32_t>(tiling.steps)};
}

Packing Packing::OfRight(const FlatQuant& flat, FlatTiling tiling) {
  return {static_cast<uint32_t>(flat.columns),
          static_cast<uint32_t>(tiling.strips * kStripColumns / kStep), true};
}

std::vector<Fragment> PackLeft(const FlatQuant& flat, FlatTiling tiling) {
  return Pack(flat.left, flat.x, Packing::OfLeft(flat, tiling));
}

std::vector<Fragment> PackRight(const FlatQuant& flat, FlatTiling tiling) {
  if (flat.right.empty()) return {};
  return Pack(flat.right, flat.x, Packing::OfRight(flat, tiling));
}

}  // namespace quantd::cuda
