// FlatQuant's matrices, laid out as the tensor cores read them.
//
// A warp computes a strip of 32 columns of u = left @ x @ right with the m16n8k16 instruction. It
// forms the first product transposed, as right^T @ x^T, because that result is laid out in the
// registers just as the second product wants its operand: t never leaves them. Both matrices are
// thus left operands, of 16 x 16 tiles.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "device/computation.h"
#include "device/cuda/indexing.h"
#include "tensor/scalar_codec.h"

namespace quantd::cuda {

inline constexpr int kStep = 16;
inline constexpr int kStripColumns = 32;

// A lane's share of a 16 x 16 tile. With r = lane / 4 and c = lane % 4 * 2, its words hold the
// elements at (r, c), (r + 8, c), (r, c + 8) and (r + 8, c + 8), each with the next in its row.
struct alignas(16) Fragment {
  std::array<uint32_t, 4> words;
};

// The instruction's 16 x 8 operand and result. With r = lane / 4 and c = lane % 4 * 2, a lane has
// the operand's (c, r) and (c + 8, r), each with the next in its column, and the result's (r, c),
// (r, c + 1), (r + 8, c) and (r + 8, c + 1).
using Operand = std::array<uint32_t, 2>;
using Sums = std::array<float, 4>;

// A token's size, padded with zeros.
struct FlatTiling {
  int steps = 0;   // Of kStep rows.
  int strips = 0;  // Of kStripColumns columns.

  friend bool operator==(const FlatTiling&, const FlatTiling&) = default;
};

// The fused kernel is compiled for these, from the smallest up.
inline constexpr auto kFusedTilings = std::to_array<FlatTiling>({{4, 2}, {4, 4}, {6, 4}, {7, 4}});

// The smallest of kFusedTilings that can run `flat`, if any can.
std::optional<FlatTiling> FusedTiling(const FlatQuant& flat);
// That, or else the smallest of all.
FlatTiling TilingOf(const FlatQuant& flat);

// The column of its strip that a warp computes at `position`. The instruction gives a lane two
// neighbours from each run of eight positions; this order makes those four pairs one chunk.
QUANTD_SCALAR_FN uint32_t StripColumn(uint32_t position) {
  return position % 8 / 2 * 8 + position / 8 * 2 + position % 2;
}

// How a matrix of `size` x `size` is cut into fragments, a column of tiles at a time.
struct Packing {
  // Indexed [step of x's rows][step of u's rows][lane].
  static Packing OfLeft(const FlatQuant& flat, FlatTiling tiling);
  // Indexed [step of x's columns][half strip of u's columns][lane].
  static Packing OfRight(const FlatQuant& flat, FlatTiling tiling);

  uint32_t size = 0;
  uint32_t steps = 0;
  bool is_right = false;

  QUANTD_SCALAR_FN uint32_t fragments() const { return kWarpThreads * steps * steps; }

  // `code_of` gives the 16 bits of an element, by its row-major index.
  template <class CodeOf>
  QUANTD_SCALAR_FN Fragment FragmentAt(uint32_t index, const CodeOf& code_of) const {
    const auto code_at = [&](uint32_t row, uint32_t column) -> uint32_t {
      if (is_right) row += StripColumn(row % kStripColumns) - row % kStripColumns;
      if (row >= size || column >= size) return 0;
      return code_of(is_right ? column * size + row : row * size + column);
    };
    const uint32_t tile = index / kWarpThreads;
    const uint32_t lane = index % kWarpThreads;
    Fragment fragment;
    for (uint32_t word = 0; word < 4; ++word) {
      const uint32_t row = tile % steps * kStep + lane / 4 + word % 2 * 8;
      const uint32_t column = tile / steps * kStep + lane % 4 * 2 + word / 2 * 8;
      fragment.words[word] = code_at(row, column) | code_at(row, column + 1) << 16;
    }
    return fragment;
  }
};

std::vector<Fragment> PackLeft(const FlatQuant& flat, FlatTiling tiling);
// Empty if `flat.right` is.
std::vector<Fragment> PackRight(const FlatQuant& flat, FlatTiling tiling);

}  // namespace quantd::cuda
