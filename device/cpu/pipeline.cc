#include "device/cpu/pipeline.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>

#include "hwy/base.h"

namespace quantd::cpu {
namespace {

constexpr DType kFloat32 = DType::kFloat32;
constexpr int64_t kLeastRun = int64_t{1} << kLeastShift;
// With this shift, every element uses the first entry.
constexpr int kOneEntry = 62;
// A shorter run takes less time than starting a loop for it.
constexpr int64_t kShortestOwnLoop = 256;

struct alignas(64) FloatTile {
  float values[kTileElements + kTileMultiple];

  uint8_t* bytes() { return reinterpret_cast<uint8_t*>(values); }
};

}  // namespace

Pipeline Pipeline::Casting(DType x, DType y, bool saturate) {
  if (const TileFn direct = CastTile(x, y, saturate)) return {x, y, direct};
  return {x, y, CastTile(x, kFloat32, false), CastTile(kFloat32, y, saturate)};
}

Pipeline Pipeline::RoundingTo(DType dtype) {
  return {kFloat32, kFloat32, CastTile(kFloat32, dtype, false), CastTile(dtype, kFloat32, false)};
}

Pipeline Pipeline::Quantizing(DType x, DType y, Scaling scaling, Rounding rounding) {
  Pipeline pipeline(x, y, QuantizeTile(x, y));
  pipeline.scaling_ = scaling;
  pipeline.rounding_ = rounding;
  return pipeline;
}

Pipeline Pipeline::Dequantizing(DType x, DType y) { return {x, y, DequantizeTile(x, y)}; }

// These four are inlined, since copying a Tile that has just been changed stalls the processor.
HWY_INLINE Tile Pipeline::TileOf(const void* x, int64_t count, void* y, Access access) const {
  return {.x = static_cast<const uint8_t*>(x),
          .y = static_cast<uint8_t*>(y),
          .count = count,
          .scaling = scaling_,
          .rounding = rounding_,
          .access = access};
}

HWY_INLINE Tile Pipeline::PartOf(Tile tile, int64_t begin, int64_t count) const {
  tile.x += BytesOf(x_, begin);
  tile.y += BytesOf(y_, begin);
  tile.first += begin;
  if (tile.factors) tile.factors += begin;
  tile.count = count;
  return tile;
}

HWY_INLINE void Pipeline::RunWhole(Tile tile) const {
  const auto alignment = static_cast<uintptr_t>(std::min<int64_t>(BytesOf(y_, kTileMultiple), 64));
  tile.access.bypass_cache &= (reinterpret_cast<uintptr_t>(tile.y) & (alignment - 1)) == 0;
  second_ == nullptr ? first_(tile) : RunTwoLoops(tile);
}

HWY_INLINE void Pipeline::RunTile(const Tile& tile) const {
  const int64_t rest = tile.count % kTileMultiple;
  const int64_t whole = tile.count - rest;
  if (whole > 0) RunWhole(PartOf(tile, 0, whole));
  if (rest == 0) return;
  // Computing some elements twice is quicker than copying the rest.
  const bool can_overlap = tile.shift == 0 || tile.shift == kOneEntry || rest % kLeastRun == 0;
  if (whole == 0 || !can_overlap) return RunPadded(PartOf(tile, whole, rest));
  Tile last = PartOf(tile, tile.count - kTileMultiple, kTileMultiple);
  last.access.bypass_cache = false;
  RunWhole(last);
}

void Pipeline::Run(const void* x, int64_t count, void* y, Operands operands, Access access) const {
  Tile tile = TileOf(x, count, y, access);
  tile.operands = operands;
  RunTile(tile);
}

void Pipeline::RunScaled(const void* x, int64_t count, void* y, const ScaleRuns& scales,
                         int64_t first, Access access) const {
  Tile all = TileOf(x, count, y, access);
  const auto& [entries, size, run, factors] = scales;
  all.operands = entries;
  all.factors = factors;
  const bool is_shift = run == 1 || (std::has_single_bit(static_cast<uint64_t>(run)) &&
                                     run >= kLeastRun && first % kLeastRun == 0);
  if (size == 1) {
    all.shift = kOneEntry;
    RunTile(all);
  } else if (is_shift) {
    all.shift = std::countr_zero(static_cast<uint64_t>(run));
    const int64_t period = size * run;
    for (int64_t i = 0, at = first % period; i < count; i += period - std::exchange(at, 0)) {
      Tile part = PartOf(all, i, std::min(period - at, count - i));
      part.first = at;
      RunTile(part);
    }
  } else if (run >= kShortestOwnLoop && (run % 2 == 0 || std::min(BitsOf(x_), BitsOf(y_)) >= 8)) {
    all.shift = kOneEntry;
    int64_t entry = first / run % size;
    for (int64_t i = 0, at = first % run; i < count; i += run - std::exchange(at, 0)) {
      Tile part = PartOf(all, i, std::min(run - at, count - i));
      part.operands = entries.From(entry);
      part.first = 0;
      RunTile(part);
      if (++entry == size) entry = 0;
    }
  } else {
    RunFilled(all, scales, first);
  }
}

// Spells out the entry of each element, a tile at a time.
void Pipeline::RunFilled(const Tile& all, const ScaleRuns& scales, int64_t first) const {
  const auto& [entries, size, run, factors] = scales;
  FloatTile scale_tile;
  FloatTile zero_point_tile;
  for (int64_t i = 0; i < all.count; i += kTileElements) {
    Tile part = PartOf(all, i, std::min(kTileElements, all.count - i));
    const int64_t entry = (first + i) / run % size;
    const int64_t first_run = run - (first + i) % run;
    fill_(entries.scales, size, entry, first_run, run, part.count, scale_tile.values);
    if (entries.zero_points)
      fill_(entries.zero_points, size, entry, first_run, run, part.count, zero_point_tile.values);
    part.operands = {scale_tile.values, entries.zero_points ? zero_point_tile.values : nullptr};
    part.first = 0;
    RunTile(part);
  }
}

void Pipeline::RunTwoLoops(const Tile& tile) const {
  FloatTile between;
  for (int64_t i = 0; i < tile.count; i += kTileElements) {
    Tile in = PartOf(tile, i, std::min(kTileElements, tile.count - i));
    Tile out = in;
    out.x = in.y = between.bytes();
    in.access.bypass_cache = false;
    first_(in);
    second_(out);
  }
}

// For fewer than kTileMultiple elements.
void Pipeline::RunPadded(Tile tile) const {
  alignas(64) uint8_t x[kTileMultiple * sizeof(uint64_t)];
  alignas(64) uint8_t y[kTileMultiple * sizeof(uint64_t)];
  alignas(64) float scales[kTileMultiple];
  alignas(64) float zero_points[kTileMultiple];
  const auto padded = [&tile](const float* entries, float* room) -> const float* {
    if (entries == nullptr) return nullptr;
    std::fill_n(room, kTileMultiple, 1.0F);
    for (int64_t i = 0; i < tile.count; ++i) room[i] = entries[(tile.first + i) >> tile.shift];
    return room;
  };
  std::memset(x, 0, BytesOf(x_, kTileMultiple));
  std::memcpy(x, tile.x, BytesOf(x_, tile.count));
  Tile whole = TileOf(x, kTileMultiple, y, {});
  whole.operands = {padded(tile.operands.scales, scales),
                    padded(tile.operands.zero_points, zero_points)};
  alignas(64) float factors[kTileMultiple];
  if (tile.factors) {
    std::fill(std::copy_n(tile.factors, tile.count, factors), std::end(factors), 1.0F);
    whole.factors = factors;
  }
  RunWhole(whole);
  std::memcpy(tile.y, y, BytesOf(y_, tile.count));
}

}  // namespace quantd::cpu
