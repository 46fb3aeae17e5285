// The routines whose scales are resident.
#include <cstring>
#include <memory>
#include <vector>

#include "device/cpu/pipeline.h"
#include "device/cpu/routines.h"

namespace quantd::cpu {
namespace {

ScaleRuns RunsOf(const ChannelScales& channels) {
  const float* zero_points = channels.zero_points.empty() ? nullptr : channels.zero_points.data();
  return {{channels.scales.data(), zero_points}, std::ssize(channels.scales), channels.inner};
}

// The same scales, spelled out for each element of a few tiles' worth of whole periods.
ChannelScales Unrolled(const ChannelScales& channels) {
  const auto unroll = [&](const std::vector<float>& entries) {
    std::vector<float> elements;
    while (!entries.empty() && std::ssize(elements) < 2 * kTileElements) {
      for (const float entry : entries) elements.insert(elements.end(), channels.inner, entry);
    }
    return elements;
  };
  return {
      .inner = 1, .scales = unroll(channels.scales), .zero_points = unroll(channels.zero_points)};
}

Routine ChannelRoutine(const Pipeline& pipeline, const ChannelScales& channels, int64_t elements) {
  // A short period would otherwise end the loops every few elements.
  const int64_t period = std::ssize(channels.scales) * channels.inner;
  const bool unroll =
      channels.scales.size() > 1 && period < kTileElements && elements > 2 * kTileElements;
  const auto unrolled = unroll ? std::make_shared<ChannelScales>(Unrolled(channels)) : nullptr;
  return [pipeline, elements, unrolled,
          runs = RunsOf(unroll ? *unrolled : channels)](const Work& work) {
    const ElementRange range(work, elements);
    pipeline.RunScaled(work.inputs[0], range.count, work.outputs[0], runs, range.first);
  };
}

// Each strip holds four input columns of tiles one after the other, and one output column that has
// their rows side by side.
void QuantizeNzStrip(const Quantize& c, const Pipeline& pipeline, int64_t strip, const uint8_t* x,
                     uint8_t* y) {
  constexpr int64_t kIn = NzShape::kInputWidth;
  constexpr int64_t kOut = NzShape::kOutputWidth;
  constexpr int64_t kTile = NzShape::kTileRows * kOut;
  const auto [experts, rows, columns] = *c.nz;
  const int64_t expert = strip / (columns / kOut);
  const int64_t first_column = strip % (columns / kOut) * kOut;

  // Restate the scales for the strip's own elements, which are `rows` rows of kOut.
  ScaleRuns runs = RunsOf(c.channels);
  alignas(64) float scales[kTile];
  alignas(64) float zero_points[kTile];
  if (runs.size > 1 && runs.run == 1) {
    const Operands row = runs.entries.From(first_column);
    for (int64_t i = 0; i < kTile; i += kOut) {
      std::copy_n(row.scales, kOut, scales + i);
      if (row.zero_points) std::copy_n(row.zero_points, kOut, zero_points + i);
    }
    runs = {{scales, row.zero_points ? zero_points : nullptr}, kTile, 1};
  } else if (runs.size > 1 && runs.run == columns) {
    runs.run = kOut;
  } else {
    runs = {runs.entries.From(expert % runs.size), 1, 1};
  }

  const int64_t piece = BytesOf(c.x, kIn);
  alignas(64) uint8_t tile[kTile * sizeof(float)];
  for (int64_t row = 0; row < rows; row += NzShape::kTileRows) {
    for (int64_t i = 0; i < kTile / kIn; ++i) {
      const uint8_t* from = x + (i % (kOut / kIn) * rows + row + i / (kOut / kIn)) * piece;
      // A constant size makes each copy a vector move.
      if (c.x == DType::kFloat32) {
        std::memcpy(tile + i * piece, from, kIn * 4);
      } else {
        std::memcpy(tile + i * piece, from, kIn * 2);
      }
    }
    pipeline.RunScaled(tile, kTile, y + BytesOf(c.y, row * kOut), runs, row * kOut);
  }
}

}  // namespace

Routine MakeRoutine(const Quantize& quantize) {
  const Quantize& c = quantize;
  const Pipeline pipeline = Pipeline::Quantizing(c.x, c.y, c.scaling, c.rounding);
  if (!c.nz) return ChannelRoutine(pipeline, c.channels, c.elements);
  return [&c, pipeline](const Work& work) {
    const int64_t strip = c.nz->rows * NzShape::kOutputWidth;
    for (int64_t i = 0; i < work.num_units; ++i) {
      QuantizeNzStrip(c, pipeline, work.first_unit + i, work.inputs[0] + BytesOf(c.x, i * strip),
                      work.outputs[0] + BytesOf(c.y, i * strip));
    }
  };
}

Routine MakeRoutine(const ChannelDequantize& dequantize) {
  return ChannelRoutine(Pipeline::Dequantizing(dequantize.x, dequantize.y), dequantize.channels,
                        dequantize.elements);
}

Routine MakeRoutine(const PackScales& pack) {
  const Pipeline pipeline(DType::kFloat32, DType::kInt64, {PackScalesTile(pack.round_scale)});
  return [&pack, pipeline](const Work& work) {
    const ElementRange range(work, pack.elements);
    const Operands offsets = {.zero_points = pack.offsets.empty() ? nullptr : pack.offsets.data()};
    pipeline.Run(pack.scales.data() + range.first, range.count, work.outputs[0],
                 offsets.From(range.first));
  };
}

}  // namespace quantd::cpu
