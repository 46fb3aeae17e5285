#include "runtime/self_test/samples.h"

#include <random>

#include "tensor/formats.h"

namespace quantd {
namespace {

constexpr int64_t kColumns = 64;
constexpr int64_t kLongRow = 513 * kColumns;
constexpr DType kFloatInputs[] = {DType::kFloat32, DType::kFloat16, DType::kBFloat16};

class Sampler {
 public:
  explicit Sampler(int64_t size) : rows_(kColumns * size) {
    for (const DType x : kFloatInputs) {
      for (const DType y : DTypesOf(QuantizedFormats{})) {
        const bool is_4_bit_float = y == DType::kFloat4E2M1 || y == DType::kFloat4E1M2;
        const bool is_symmetric = !is_4_bit_float && y != DType::kUint8 && y != DType::kInt32;
        if (!is_4_bit_float) AddQuantize(x, y);
        if (is_symmetric) AddBlockQuantize(x, y);
        if (is_symmetric) AddOtherModes(x, y);
        if (is_4_bit_float || y == DType::kFloat8E4M3 || y == DType::kFloat8E5M2) {
          AddMxQuantize(x, y);
          AddMxLayouts(x, y);
        }
        AddDequantize(y, x);
      }
      if (x != DType::kFloat32) AddFlatQuant(x);
    }
    AddConvert();
    AddPackScales();
  }

  std::vector<Computation> Take() && { return std::move(samples_); }

 private:
  // Multiples of `step`, from `lowest` to `highest` steps: at most 8 significant bits.
  std::vector<float> Steps(int64_t count, int lowest, int highest, float step) {
    std::vector<float> values(count);
    for (float& value : values)
      value =
          static_cast<float>(lowest + static_cast<int>(random_() % (highest - lowest + 1))) * step;
    return values;
  }

  std::vector<float> Scales(int64_t count) { return Steps(count, 16, 255, 0x1p-7F); }

  // One scale alone, then the last axis and the one before it. In the short form those two differ
  // in nothing but the axis, which CANN's launch cache overlooks.
  std::vector<ChannelScales> ChannelLayouts() {
    return {
        {.scales = {0.5F}},
        {.scales = Scales(kColumns), .zero_points = Steps(kColumns, 0, 5, 1)},
        {.inner = kColumns, .scales = Scales(kColumns), .zero_points = Steps(kColumns, 0, 5, 1)}};
  }

  void AddQuantize(DType x, DType y) {
    for (const Scaling scaling : {Scaling::kDivide, Scaling::kMultiply}) {
      for (const Rounding rounding :
           {Rounding::kNearest, Rounding::kFloor, Rounding::kCeil, Rounding::kTruncate}) {
        if (rounding != Rounding::kNearest && !IsInteger(y)) continue;
        Quantize c = {
            .x = x, .y = y, .elements = rows_ * kColumns, .scaling = scaling, .rounding = rounding};
        for (const ChannelScales& layout : ChannelLayouts()) {
          c.channels = layout;
          samples_.emplace_back(c);
        }
        if (y != DType::kInt4) continue;
        c.nz = {.experts = 1, .rows = 4 * rows_, .columns = 2 * kColumns};
        c.elements = c.nz->rows * c.nz->columns;
        for (const std::vector<float>& scales : {std::vector{1.0F}, Scales(c.nz->columns)}) {
          c.channels = {.scales = scales};
          samples_.emplace_back(c);
        }
      }
    }
  }

  BlockGrid Grid(int64_t rows, int64_t columns, int64_t block_rows, int64_t block_columns) const {
    return {1,          rows * rows_ / kColumns, columns,
            block_rows, block_columns,           CeilDiv(columns, block_columns)};
  }

  void AddBlockQuantize(DType x, DType y) {
    for (const DType scale : kFloatInputs) {
      BlockQuantize c = {
          .x = x, .y = y, .scales = {.dtype = scale}, .dst_type_max = LargestValue(y)};
      for (const BlockGrid& grid :
           {Grid(16, 256, 1, 128), Grid(130, 136, 128, 128), Grid(16, 256, 1, 256)}) {
        c.scales.grid = grid;
        samples_.emplace_back(c);
      }
      BlockQuantize batched = c;
      batched.scales.grid = Grid(130, 136, 128, 128);
      batched.scales.grid.batches = 2;
      samples_.emplace_back(batched);
      // The launch cache overlooks this attribute too.
      BlockQuantize narrowed = c;
      narrowed.dst_type_max = y == DType::kHiFloat8 ? 15 : c.dst_type_max / 2;
      samples_.emplace_back(narrowed);
      c.smooth_scales = Scales(c.scales.grid.columns);
      samples_.emplace_back(c);
      // A GPU has another kernel for rows that are ragged or long.
      c.scales.grid = Grid(5, 86, 1, 86);
      c.smooth_scales.resize(c.scales.grid.columns);
      samples_.emplace_back(c);
      if (scale != DType::kFloat32) continue;
      c.scales.grid = Grid(1, kLongRow, 1, kLongRow);
      c.smooth_scales.clear();
      samples_.emplace_back(c);
    }
  }

  // Whole columns, a ceiling, groups of rows, and float zero points.
  void AddOtherModes(DType x, DType y) {
    const BlockGrid rows = Grid(8, 128, 1, 128);
    BlockGrid columns = Grid(16, 40, 1, 1);
    columns.batches = 2;
    columns.block_rows = columns.rows;
    const auto on = [&](const BlockGrid& grid) {
      return BlockQuantize{x, y, {grid}, LargestValue(y)};
    };
    samples_.emplace_back(on(columns));

    for (const BlockGrid& grid : {rows, Grid(4, 256, 1, 128)}) {
      BlockQuantize capped = on(grid);
      // The inputs reach 8, so this is below about half of the scales.
      capped.scale_ceiling = 7.95F / LargestValue(y);
      samples_.emplace_back(capped);
    }

    for (const DType scale : kFloatInputs) {
      BlockQuantize grouped = on(rows);
      grouped.scales.dtype = scale;
      grouped.group_ends = {3, 3, rows.rows};
      grouped.smooth_scales = Scales(3 * rows.columns);
      samples_.emplace_back(grouped);
    }

    for (const BlockGrid& grid : {rows, columns}) {
      BlockQuantize ranges = on(grid);
      ranges.scales.zero_points = DType::kFloat32;
      ranges.dst_type_max = 2 * LargestValue(y) + (IsInteger(y) ? 1 : 0);
      samples_.emplace_back(ranges);
    }
  }

  void AddMxQuantize(DType x, DType y) {
    samples_.emplace_back(BlockQuantize{x, y, BlockScales::Mx(rows_, 2 * kColumns)});
    samples_.emplace_back(
        BlockQuantize{x, y, BlockScales::Mx(rows_, 2 * kColumns), LargestValue(y)});
    samples_.emplace_back(BlockQuantize{x, y, BlockScales::Mx(rows_, 72)});
  }

  // Each layout, with each rounding and rule, and back. Down the columns, Huawei's kernel has one
  // path for short rows, one for long rows and one for other block sizes.
  void AddMxLayouts(DType x, DType y) {
    const int64_t size = rows_ / kColumns;
    for (const BlockGrid& grid :
         {BlockGrid::Mx(8 * size, 128), BlockGrid::Mx(4 * size, 200, 2 * kMxBlock),
          BlockGrid::MxDown(2 * size, 96, 6), BlockGrid::MxDown(size, kMxBlock, 136),
          BlockGrid::MxDown(size, 100, 6, 2 * kMxBlock),
          BlockGrid::MxTiles(size, 40, 72, kMxBlock, kMxBlock)}) {
      BlockQuantize c = {x, y, {grid, DType::kFloat8E8M0}};
      samples_.emplace_back(c);
      samples_.emplace_back(BlockDequantize{y, x, c.scales});
      if (BitsOf(y) == 4) {
        for (const Rounding rounding : {Rounding::kTiesAway, Rounding::kFloor}) {
          c.rounding = rounding;
          samples_.emplace_back(c);
        }
        c.rounding = Rounding::kNearest;
      }
      c.dst_type_max = LargestValue(y);
      samples_.emplace_back(c);
      c.amax_floor = 20;
      samples_.emplace_back(c);
    }
  }

  void AddDequantize(DType x, DType y) {
    for (const ChannelScales& layout : ChannelLayouts()) {
      samples_.emplace_back(ChannelDequantize{x, y, rows_ * kColumns, layout});
    }
    samples_.emplace_back(BlockDequantize{x, y, {Grid(16, 256, 1, 256)}});
    samples_.emplace_back(BlockDequantize{x, y, {Grid(20, 136, 8, 32), y, DType::kInt8}});
    samples_.emplace_back(BlockDequantize{x, y, BlockScales::Mx(rows_, 2 * kColumns)});
    samples_.emplace_back(BlockDequantize{x, y, BlockScales::Mx(rows_, 72)});
  }

  FlatQuant Flat(DType x, DType y, int64_t tokens, int64_t rows, int64_t columns) {
    return {.x = x,
            .y = y,
            .tokens = tokens,
            .rows = rows,
            .columns = columns,
            .active_tokens = tokens,
            // A single entry must not be near 0.
            .left = Steps(rows * rows, rows == 1 ? 64 : -127, 127, 0x1p-9F),
            .right = Steps(columns * columns, -127, 127, 0x1p-9F)};
  }

  void AddFlatQuant(DType x) {
    for (const DType y : {DType::kInt4, DType::kFloat4E2M1}) {
      // Huawei's kernel takes other paths for a single row and for large sides. Those are slow to
      // check, so they get one token for each unit of size.
      samples_.emplace_back(Flat(x, y, rows_ / 4, 1, 64));
      for (const int64_t side : {int64_t{144}, FlatQuant::kLargestSide})
        samples_.emplace_back(Flat(x, y, rows_ / kColumns, side, side));
      for (const auto& [rows, columns] :
           {std::pair<int64_t, int64_t>(64, 64), {86, 128}, {19, 80}, {7, 24}}) {
        FlatQuant c = Flat(x, y, rows_ / 4, rows, columns);
        samples_.emplace_back(c);
        // The launch cache overlooks these two.
        c.clip_ratio = 0.75F;
        c.dst_type_max = 6;
        samples_.emplace_back(c);
        c.active_tokens -= 3;
        samples_.emplace_back(c);
        if (y != DType::kFloat4E2M1) continue;
        c.right.clear();
        samples_.emplace_back(c);
      }
    }
  }

  void AddConvert() {
    for (const DTypeInfo& x : kDTypes) {
      for (const DTypeInfo& y : kDTypes) {
        if (x.dtype == DType::kInt4x8 || y.dtype == DType::kInt4x8 ||
            (y.dtype == DType::kFloat8E8M0 && x.dtype != y.dtype))
          continue;
        for (const bool saturate : {false, true})
          samples_.emplace_back(Convert{x.dtype, y.dtype, 16 * rows_, saturate});
      }
    }
  }

  void AddPackScales() {
    for (const bool round_scale : {false, true}) {
      // These are float32 throughout, and need bits for the rounding to drop.
      PackScales c = {16 * rows_, round_scale, Steps(16 * rows_, -(1 << 23), 1 << 23, 0x1p-20F)};
      samples_.emplace_back(c);
      c.offsets = Steps(c.elements, -1200, 1200, 0.25F);
      samples_.emplace_back(c);
    }
  }

  const int64_t rows_;
  std::mt19937 random_{1};
  std::vector<Computation> samples_;
};

}  // namespace

std::vector<Computation> SampleComputations(int64_t size) { return Sampler(size).Take(); }

}  // namespace quantd
