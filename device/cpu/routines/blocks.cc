// The routines that have a scale for each block.
#include <algorithm>
#include <cstring>
#include <optional>
#include <vector>

#include "absl/container/fixed_array.h"
#include "device/cpu/block_encoder.h"
#include "device/cpu/pipeline.h"
#include "device/cpu/routine.h"
#include "device/scalar_rules.h"

namespace quantd::cpu {
namespace {

// A matrix whose blocks span all its rows. Both offsets count from the start of the work.
struct Band {
  int64_t first_element = 0;
  int64_t first_block = 0;
  int64_t rows = 1;
  int64_t columns = 0;
};

template <class Visitor>
void ForEachBand(const BlockGrid& grid, const Work& work, const Visitor& visit) {
  // Whole blocks of one row follow each other in memory, so many rows can count as one.
  if (grid.block_rows == 1 && grid.columns % grid.block_columns == 0) {
    return visit(Band{.columns = work.num_units * grid.columns});
  }
  Band band = {.columns = grid.columns};
  for (int64_t unit = work.first_unit; unit < work.first_unit + work.num_units; ++unit) {
    band.rows =
        std::min(grid.block_rows, grid.rows - unit % grid.bands_per_batch() * grid.block_rows);
    visit(band);
    band.first_element += band.rows * band.columns;
    band.first_block += grid.blocks_per_band;
  }
}

// Visits each row, or the part of it that the work covers.
template <class Visitor>
void ForEachBand(const MxGrid& grid, const Work& work, const Visitor& visit) {
  if (grid.columns % MxGrid::kPair == 0)
    return visit(Band{.columns = work.num_units * MxGrid::kPair});
  Band band;
  for (int64_t done = 0; done < work.num_units;) {
    const int64_t pair = (work.first_unit + done) % grid.pairs_per_row();
    const int64_t pairs = std::min(grid.pairs_per_row() - pair, work.num_units - done);
    band.columns = std::min(pairs * MxGrid::kPair, grid.columns - pair * MxGrid::kPair);
    visit(band);
    done += pairs;
    band.first_element += band.columns;
    band.first_block += 2 * pairs;
  }
}

// Each empty row still has a scale: that of a zero block.
Routine EmptyRowsRoutine(const BlockQuantize& c) {
  const uint32_t code = WithFormat(FloatInputFormats{}, c.scale, [&]<class Scale>(Scale) {
    return scalar::BlockScaleCode<Scale>(0.0F, c.dst_type_max, c.scale_floor);
  });
  return [&c, code](const Work& work) {
    for (int64_t i = 0; i < work.num_units * c.grid.blocks_per_band; ++i) {
      std::memcpy(work.outputs[1] + BytesOf(c.scale, i), &code, BytesOf(c.scale, 1));
    }
  };
}

// Only dynamic_quant smooths, so each unit is a row with one scale.
Routine SmoothingRoutine(const BlockQuantize& c) {
  return [&c, encoder = BlockEncoder::Dynamic(c)](const Work& work) {
    for (int64_t row = 0; row < work.num_units; ++row) {
      const int64_t first = row * c.grid.columns;
      encoder.EncodeProducts(work.inputs[0] + BytesOf(c.x, first), c.smooth_scales.data(),
                             work.outputs[0] + BytesOf(c.y, first),
                             work.outputs[1] + BytesOf(c.scale, row), work.access);
    }
  };
}

// Serves both kinds of grid. The work's inputs are x, the scales and any zero points.
template <class Grid>
Routine DecodingRoutine(const Grid& grid, int64_t block, DType x, DType y, DType scales,
                        std::optional<DType> zero_points, int64_t blocks_per_unit) {
  const Pipeline dequantize = Pipeline::Dequantizing(x, y);
  const Pipeline decode_scales = Pipeline::Casting(scales, DType::kFloat32);
  const Pipeline decode_zero_points =
      Pipeline::Casting(zero_points.value_or(scales), DType::kFloat32);
  return [=](const Work& work) {
    const int64_t blocks = work.num_units * blocks_per_unit;
    absl::FixedArray<float> entries(zero_points ? 2 * blocks : blocks);
    const Operands operands = {entries.data(), zero_points ? entries.data() + blocks : nullptr};
    decode_scales.Run(work.inputs[1], blocks, entries.data());
    if (zero_points) decode_zero_points.Run(work.inputs[2], blocks, entries.data() + blocks);
    ForEachBand(grid, work, [&](const Band& band) {
      const ScaleRuns runs = {operands.From(band.first_block), CeilDiv(band.columns, block), block};
      for (int64_t row = 0; row < band.rows; ++row) {
        const int64_t first = band.first_element + row * band.columns;
        dequantize.RunScaled(work.inputs[0] + BytesOf(x, first), band.columns,
                             work.outputs[0] + BytesOf(y, first), runs, 0, work.access);
      }
    });
  };
}

Routine MakeRoutine(const BlockQuantize& quantize) {
  const BlockQuantize& c = quantize;
  if (c.grid.columns == 0) return EmptyRowsRoutine(c);
  if (!c.smooth_scales.empty()) return SmoothingRoutine(c);
  return [&c, encoder = BlockEncoder::Dynamic(c)](const Work& work) {
    ForEachBand(c.grid, work, [&](const Band& band) {
      encoder.Encode(work.inputs[0] + BytesOf(c.x, band.first_element), band.rows, band.columns,
                     work.outputs[0] + BytesOf(c.y, band.first_element),
                     work.outputs[1] + BytesOf(c.scale, band.first_block), work.access);
    });
  };
}

Routine MakeRoutine(const MxQuantize& quantize) {
  const MxQuantize& c = quantize;
  return [&c, encoder = BlockEncoder::Mx(c.x, c.y, c.dst_type_max)](const Work& work) {
    ForEachBand(c.grid, work, [&](const Band& band) {
      encoder.EncodePairs(work.inputs[0] + BytesOf(c.x, band.first_element), band.columns,
                          work.outputs[0] + BytesOf(c.y, band.first_element),
                          work.outputs[1] + band.first_block, work.access);
    });
  };
}

Routine MakeRoutine(const BlockDequantize& dequantize) {
  const BlockDequantize& c = dequantize;
  return DecodingRoutine(c.grid, c.grid.block_columns, c.x, c.y, c.scales, c.zero_points,
                         c.grid.blocks_per_band);
}

Routine MakeRoutine(const MxDequantize& dequantize) {
  return DecodingRoutine(dequantize.grid, MxGrid::kBlock, dequantize.x, dequantize.y,
                         DType::kFloat8E8M0, std::nullopt, 2);
}

}  // namespace

namespace routines {

void blocks(RoutineTable& table) {
  table.Add<BlockQuantize>(MakeRoutine);
  table.Add<BlockDequantize>(MakeRoutine);
  table.Add<MxQuantize>(MakeRoutine);
  table.Add<MxDequantize>(MakeRoutine);
}

}  // namespace routines
}  // namespace quantd::cpu
