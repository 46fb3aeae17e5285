#include "device/cpu/pipeline.h"

#include <algorithm>
#include <cstring>
#include <utility>

namespace quantd::cpu {
namespace {

constexpr DType kFloat32 = DType::kFloat32;

struct alignas(64) FloatTile {
  float values[kTileElements + kTileMultiple];

  uint8_t* bytes() { return reinterpret_cast<uint8_t*>(values); }
};

// Up to kTileMultiple elements of any dtype, with zeros after them.
struct alignas(64) Padded {
  Padded(const void* data, int64_t size) {
    if (data != nullptr) std::memcpy(values, data, size);
  }

  float values[kTileMultiple] = {};
};

}  // namespace

Pipeline Pipeline::Casting(DType x, DType y, bool saturate) {
  if (const TileFn direct = CastTile(x, y, saturate)) return {x, y, {direct}};
  return {x, y, {CastTile(x, kFloat32, false), CastTile(kFloat32, y, saturate)}};
}

Pipeline Pipeline::Quantizing(DType x, DType y, Scaling scaling, Rounding rounding) {
  if (rounding == Rounding::kNearest) return {x, y, {QuantizeTile(x, y, scaling)}};
  // On integral values, a saturating cast is the quantizers' encoding.
  return {
      x, y, {QuantizeTile(x, kFloat32, scaling), RoundTile(rounding), CastTile(kFloat32, y, true)}};
}

Pipeline Pipeline::Dequantizing(DType x, DType y) { return {x, y, {DequantizeTile(x, y)}}; }

Pipeline::Pipeline(DType x, DType y, Stages stages) : x_(x), y_(y), stages_(std::move(stages)) {}

void Pipeline::Run(const void* x, int64_t count, void* y, Operands operands) const {
  const auto* in = static_cast<const uint8_t*>(x);
  auto* out = static_cast<uint8_t*>(y);
  const int64_t whole = count - count % kTileMultiple;
  RunWhole(in, whole, out, operands);
  if (whole < count) {
    RunPadded(in + BytesOf(x_, whole), count - whole, out + BytesOf(y_, whole),
              operands.From(whole));
  }
}

void Pipeline::RunWhole(const uint8_t* x, int64_t count, uint8_t* y, Operands operands) const {
  if (stages_.size() == 1) return stages_[0](x, operands, count, y);
  FloatTile tile;
  for (int64_t i = 0; i < count; i += kTileElements) {
    const int64_t size = std::min(kTileElements, count - i);
    stages_.front()(x + BytesOf(x_, i), operands.From(i), size, tile.bytes());
    for (size_t stage = 1; stage + 1 < stages_.size(); ++stage) {
      stages_[stage](tile.bytes(), {}, size, tile.bytes());
    }
    stages_.back()(tile.bytes(), {}, size, y + BytesOf(y_, i));
  }
}

void Pipeline::RunPadded(const uint8_t* x, int64_t count, uint8_t* y, Operands operands) const {
  const Padded in(x, BytesOf(x_, count));
  const Padded scales(operands.scales, BytesOf(kFloat32, count));
  const Padded zero_points(operands.zero_points, BytesOf(kFloat32, count));
  alignas(64) uint8_t out[kTileMultiple * sizeof(uint64_t)];
  RunWhole(reinterpret_cast<const uint8_t*>(in.values), kTileMultiple, out,
           {scales.values, operands.zero_points ? zero_points.values : nullptr});
  std::memcpy(y, out, BytesOf(y_, count));
}

void Pipeline::RunScaled(const void* x, int64_t count, void* y, const ScaleRuns& scales,
                         int64_t first) const {
  const auto run_part = [&](int64_t begin, int64_t size, Operands operands) {
    Run(static_cast<const uint8_t*>(x) + BytesOf(x_, begin), size,
        static_cast<uint8_t*>(y) + BytesOf(y_, begin), operands);
  };
  const auto& [entries, period, run] = scales;
  if (run == 1 && period > 1) {
    for (int64_t i = 0, entry = first % period; i < count; i += period - std::exchange(entry, 0)) {
      run_part(i, std::min(period - entry, count - i), entries.From(entry));
    }
    return;
  }

  FloatTile scale_tile;
  FloatTile zero_point_tile;
  const Operands tiles = {scale_tile.values,
                          entries.zero_points ? zero_point_tile.values : nullptr};
  int64_t repeated = -1;  // The entry that the tiles hold throughout, if there is one.
  for (int64_t i = 0; i < count; i += kTileElements) {
    const int64_t size = std::min(kTileElements, count - i);
    const int64_t entry = (first + i) / run % period;
    const int64_t first_run = period == 1 ? size : run - (first + i) % run;
    if (entry != repeated || first_run < size) {
      fill_(entries.scales, period, entry, first_run, run, size, scale_tile.values);
      if (entries.zero_points) {
        fill_(entries.zero_points, period, entry, first_run, run, size, zero_point_tile.values);
      }
      repeated = first_run >= size ? entry : -1;
    }
    run_part(i, size, tiles);
  }
}

}  // namespace quantd::cpu
