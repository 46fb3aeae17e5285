// The routines whose scales are resident.
#include <cstring>
#include <numeric>
#include <optional>
#include <vector>

#include "device/cpu/pipeline.h"
#include "device/cpu/routine.h"
#include "hwy/base.h"
#include "tensor/buffer.h"

namespace quantd::cpu {
namespace {

constexpr int64_t kLongestUnrolled = 32 * kKiB;

ScaleRuns RunsOf(const ChannelScales& channels) {
  const float* zero_points = channels.zero_points.empty() ? nullptr : channels.zero_points.data();
  return {{channels.scales.data(), zero_points}, std::ssize(channels.scales), channels.inner};
}

// The same scales, spelled out for each element of a few tiles' worth of whole periods. They start
// on a cache line, as a vector's do not.
class Unrolled {
 public:
  explicit Unrolled(const ChannelScales& channels) {
    const int64_t period = std::ssize(channels.scales) * channels.inner;
    runs_.size = RoundUp(2 * kTileElements,
                         period <= kTileMultiple ? std::lcm(period, kTileMultiple) : period);
    runs_.entries = {Unroll(channels.scales, channels.inner, scales_),
                     Unroll(channels.zero_points, channels.inner, zero_points_)};
  }

  const ScaleRuns& runs() const { return runs_; }

 private:
  const float* Unroll(const std::vector<float>& entries, int64_t run, Buffer& room) const {
    if (entries.empty()) return nullptr;
    room = Buffer::Allocate(BytesOf(DType::kFloat32, runs_.size));
    auto* const first = reinterpret_cast<float*>(room.data());
    for (float* next = first; next < first + runs_.size;) {
      for (const float entry : entries) next = std::fill_n(next, run, entry);
    }
    return first;
  }

  Buffer scales_;
  Buffer zero_points_;
  ScaleRuns runs_;
};

Routine ChannelRoutine(const Pipeline& pipeline, const ChannelScales& channels, int64_t elements) {
  // A short period, or short runs, would otherwise end the loops every few elements.
  const int64_t period = std::ssize(channels.scales) * channels.inner;
  const bool has_short_runs = channels.inner < kTileMultiple || period < kTileElements;
  // Where only their alignment would change, it takes many periods to repay the copy.
  const int64_t least_periods = channels.inner == 1 && period >= kTileElements ? 32 : 2;
  std::optional<Unrolled> unrolled;
  if (channels.scales.size() > 1 && has_short_runs && period <= kLongestUnrolled &&
      elements > least_periods * std::max(period, kTileElements)) {
    unrolled.emplace(channels);
  }
  return [pipeline, elements, unrolled,
          runs = unrolled ? unrolled->runs() : RunsOf(channels)](const Work& work) {
    const ElementRange range(work, elements);
    pipeline.RunScaled(work.inputs[0], range.count, work.outputs[0], runs, range.first,
                       work.access);
  };
}

// Each strip holds four input columns of tiles one after the other, and one output column that has
// their rows side by side. The rows are brought together as codes, when they are smallest.
void QuantizeNzStrip(const Quantize& c, const Pipeline& pipeline, int64_t strip, const uint8_t* x,
                     uint8_t* y) {
  constexpr int64_t kIn = NzShape::kInputWidth;
  constexpr int64_t kOut = NzShape::kOutputWidth;
  constexpr int64_t kParts = kOut / kIn;
  constexpr int64_t kRows = 1024;  // Long runs of one input column are the quickest to read.
  constexpr int64_t kPieceBytes = kIn / 2;
  const auto [experts, rows, columns] = *c.nz;
  const int64_t expert = strip / (columns / kOut);
  const int64_t first_column = strip % (columns / kOut) * kOut;
  const int64_t period = std::min(rows * kIn, kTileElements);

  // Restate the scales for each input column's own elements, which are `rows` rows of kIn.
  const ScaleRuns given = RunsOf(c.channels);
  ScaleRuns runs[kParts];
  alignas(64) float scales[kParts][kTileElements];
  alignas(64) float zero_points[kParts][kTileElements];
  for (int64_t part = 0; part < kParts; ++part) {
    if (given.size > 1 && given.run == 1) {
      const Operands row = given.entries.From(first_column + part * kIn);
      for (int64_t i = 0; i < period; i += kIn) {
        std::copy_n(row.scales, kIn, scales[part] + i);
        if (row.zero_points) std::copy_n(row.zero_points, kIn, zero_points[part] + i);
      }
      runs[part] = {{scales[part], row.zero_points ? zero_points[part] : nullptr}, period};
    } else if (given.size > 1 && given.run == columns) {
      runs[part] = {given.entries, given.size, kIn};
    } else {
      runs[part] = {given.entries.From(expert % given.size)};
    }
  }

  alignas(64) uint8_t codes[kParts][kRows * kPieceBytes];
  for (int64_t row = 0; row < rows; row += kRows) {
    const int64_t count = std::min(kRows, rows - row);
    for (int64_t part = 0; part < kParts; ++part) {
      pipeline.RunScaled(x + BytesOf(c.x, (part * rows + row) * kIn), count * kIn, codes[part],
                         runs[part], row * kIn);
    }
    for (int64_t i = 0; i < count * kPieceBytes; i += kPieceBytes) {
      HWY_UNROLL(4)
      for (int64_t part = 0; part < kParts; ++part, y += kPieceBytes)
        std::memcpy(y, codes[part] + i, kPieceBytes);
    }
  }
}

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
  const Pipeline pipeline(DType::kFloat32, DType::kInt64, PackScalesTile(pack.round_scale));
  return [&pack, pipeline](const Work& work) {
    const ElementRange range(work, pack.elements);
    const Operands offsets = {.zero_points = pack.offsets.empty() ? nullptr : pack.offsets.data()};
    pipeline.Run(pack.scales.data() + range.first, range.count, work.outputs[0],
                 offsets.From(range.first));
  };
}

}  // namespace

namespace routines {

void channels(RoutineTable& table) {
  table.Add<Quantize>(MakeRoutine);
  table.Add<ChannelDequantize>(MakeRoutine);
  table.Add<PackScales>(MakeRoutine);
}

}  // namespace routines
}  // namespace quantd::cpu
