// The routines that have a scale for each block.
#include <algorithm>
#include <array>
#include <cstring>
#include <vector>

#include "absl/container/fixed_array.h"
#include "device/cpu/block_encoder.h"
#include "device/cpu/pipeline.h"
#include "device/cpu/routine.h"

namespace quantd::cpu {
namespace {

// A matrix whose blocks span all its rows. Both offsets count from the start of the work.
struct Band {
  int64_t first_element = 0;
  int64_t first_block = 0;
  int64_t rows = 1;
  int64_t columns = 0;
};

// Visits each row of paired blocks, or the part of it that the work covers.
template <class Visitor>
void ForEachRowOfPairs(const BlockGrid& grid, const Work& work, const Visitor& visit) {
  const int64_t width = 2 * grid.block_columns;
  if (grid.columns % width == 0) return visit(Band{.columns = work.num_units * width});
  Band band;
  for (int64_t done = 0; done < work.num_units;) {
    const int64_t pair = (work.first_unit + done) % grid.units_per_band();
    const int64_t pairs = std::min(grid.units_per_band() - pair, work.num_units - done);
    band.columns = std::min(pairs * width, grid.columns - pair * width);
    visit(band);
    done += pairs;
    band.first_element += band.columns;
    band.first_block += 2 * pairs;
  }
}

template <class Visitor>
void ForEachBand(const BlockGrid& grid, const Work& work, const Visitor& visit) {
  if (grid.in_pairs) return ForEachRowOfPairs(grid, work, visit);
  // Whole blocks of one row follow each other in memory, so many rows can count as one.
  if (grid.block_rows == 1 && grid.columns == grid.blocks_per_band * grid.block_columns) {
    return visit(Band{.columns = work.num_units * grid.columns});
  }
  Band band = {.columns = grid.columns};
  const int64_t bands_per_batch = grid.units_per_batch() * grid.bands_per_unit();
  const int64_t first = work.first_unit * grid.bands_per_unit();
  for (int64_t i = first; i < first + work.num_units * grid.bands_per_unit(); ++i) {
    band.rows =
        std::clamp<int64_t>(grid.rows - i % bands_per_batch * grid.block_rows, 0, grid.block_rows);
    if (band.rows > 0) visit(band);
    band.first_element += band.rows * band.columns;
    band.first_block += grid.blocks_per_band;
  }
}

BlockEncoder::Outputs OutputsOf(const Work& work) {
  return {work.outputs[0], work.outputs[1], work.outputs.size() > 2 ? work.outputs[2] : nullptr};
}

// Bands in pairs are computed with the scales of each band together, and stored taking turns.
void Interleave(const uint8_t* bands, int64_t width, int64_t pairs, uint8_t* in_turn) {
  for (const uint8_t* first = bands; first < bands + 2 * width * pairs; first += 2 * width) {
    for (int64_t i = 0; i < width; ++i) {
      *in_turn++ = first[i];
      *in_turn++ = first[width + i];
    }
  }
}

void Separate(const uint8_t* in_turn, int64_t width, int64_t pairs, uint8_t* bands) {
  for (uint8_t* first = bands; first < bands + 2 * width * pairs; first += 2 * width) {
    for (int64_t i = 0; i < width; ++i) {
      first[i] = *in_turn++;
      first[width + i] = *in_turn++;
    }
  }
}

// Each empty row still has a scale: that of a zero block.
Routine EmptyRowsRoutine(const BlockQuantize& c) {
  float amax[kTileMultiple] = {};
  std::array<uint8_t, sizeof(amax)> code;
  ChooseScales(c.scales.dtype)(amax, 1, {c.dst_type_max, c.scale_floor}, code.data());
  return [&c, code, size = BytesOf(c.scales.dtype, 1)](const Work& work) {
    for (int64_t i = 0; i < work.num_units * c.scales.grid.blocks_per_unit(); ++i)
      std::memcpy(work.outputs[1] + i * size, code.data(), size);
  };
}

// Only dynamic_quant smooths, so each unit is a row with one scale.
Routine SmoothingRoutine(const BlockQuantize& c) {
  return [&c, encoder = BlockEncoder(c)](const Work& work) {
    for (int64_t row = 0; row < work.num_units; ++row) {
      const int64_t first = row * c.scales.grid.columns;
      const int64_t group =
          std::ranges::upper_bound(c.group_ends, work.first_unit + row) - c.group_ends.begin();
      encoder.EncodeProducts(work.inputs[0] + BytesOf(c.x, first),
                             c.smooth_scales.data() + group * c.scales.grid.columns,
                             encoder.Skip(OutputsOf(work), first, row), work.access);
    }
  };
}

Routine MakeRoutine(const BlockQuantize& quantize) {
  const BlockQuantize& c = quantize;
  if (c.scales.grid.columns == 0) return EmptyRowsRoutine(c);
  if (!c.smooth_scales.empty()) return SmoothingRoutine(c);
  return [&c, encoder = BlockEncoder(c)](const Work& work) {
    const BlockGrid& grid = c.scales.grid;
    BlockEncoder::Outputs outputs = OutputsOf(work);
    std::vector<uint8_t> by_band(grid.bands_in_pairs ? work.num_units * grid.blocks_per_unit() : 0);
    if (grid.bands_in_pairs) outputs.scales = by_band.data();
    ForEachBand(grid, work, [&](const Band& band) {
      encoder.Encode(work.inputs[0] + BytesOf(c.x, band.first_element), band.rows, band.columns,
                     encoder.Skip(outputs, band.first_element, band.first_block), work.access);
    });
    if (grid.bands_in_pairs)
      Interleave(by_band.data(), grid.columns, work.num_units, work.outputs[1]);
  };
}

Routine MakeRoutine(const BlockDequantize& c) {
  const Pipeline dequantize = Pipeline::Dequantizing(c.x, c.y);
  const Pipeline decode_scales = Pipeline::Casting(c.scales.dtype, DType::kFloat32);
  const Pipeline decode_zero_points =
      Pipeline::Casting(c.scales.zero_points.value_or(c.scales.dtype), DType::kFloat32);
  return [=](const Work& work) {
    const auto& [grid, dtype, zero_points, global_scale] = c.scales;
    const int64_t blocks = work.num_units * grid.blocks_per_unit();
    absl::FixedArray<float> entries(zero_points ? 2 * blocks : blocks);
    const Operands operands = {entries.data(), zero_points ? entries.data() + blocks : nullptr};
    std::vector<uint8_t> by_band(grid.bands_in_pairs ? blocks : 0);
    if (grid.bands_in_pairs) Separate(work.inputs[1], grid.columns, work.num_units, by_band.data());
    decode_scales.Run(grid.bands_in_pairs ? by_band.data() : work.inputs[1], blocks,
                      entries.data());
    if (global_scale != 1) {
      for (int64_t i = 0; i < blocks; ++i) entries[i] /= global_scale;
    }
    if (zero_points) decode_zero_points.Run(work.inputs[2], blocks, entries.data() + blocks);
    ForEachBand(grid, work, [&, block = grid.block_columns](const Band& band) {
      const ScaleRuns runs = {operands.From(band.first_block), CeilDiv(band.columns, block), block};
      for (int64_t row = 0; row < band.rows; ++row) {
        const int64_t first = band.first_element + row * band.columns;
        dequantize.RunScaled(work.inputs[0] + BytesOf(c.x, first), band.columns,
                             work.outputs[0] + BytesOf(c.y, first), runs, 0, work.access);
      }
    });
  };
}

}  // namespace

namespace routines {

void blocks(RoutineTable& table) {
  table.Add<BlockQuantize>(MakeRoutine);
  table.Add<BlockDequantize>(MakeRoutine);
}

}  // namespace routines
}  // namespace quantd::cpu
