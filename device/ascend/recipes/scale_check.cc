#include "device/ascend/recipes/scale_check.h"

#include <algorithm>
#include <cmath>

#include "base/status_macros.h"
#include "device/ascend/recipes/call_building.h"
#include "tensor/scalar_codec.h"

namespace quantd::ascend {
namespace {

// Looks at the elements from `begin` up to `end`.
bool AllZero(DType dtype, const uint8_t* codes, int64_t begin, int64_t end) {
  constexpr auto kFormats =
      FloatInputFormats{} + FormatList<Float4E2M1, Float4E1M2, Float8E4M3, Float8E5M2>{};
  return WithFormat(kFormats, dtype, [&]<class Format>(Format) {
    constexpr uint32_t kMagnitude = (uint32_t{1} << (Format::kBits - 1)) - 1;
    for (int64_t i = begin; i < end; ++i) {
      if ((scalar::CodeAt<Format::kBits>(codes, i) & kMagnitude) != 0) return false;
    }
    return true;
  });
}

// With any empty band at the end.
int64_t BandsPerBatch(const BlockGrid& grid) {
  return RoundUp(grid.bands_per_batch(), grid.bands_per_unit());
}

int64_t ScaleIndex(const BlockGrid& grid, int64_t band, int64_t block) {
  const int64_t turns = grid.bands_per_unit();
  return (band / turns * grid.blocks_per_band + block) * turns + band % turns;
}

bool IsZeroBlock(const ScaleCheck& check, const uint8_t* values, int64_t band, int64_t block) {
  const BlockGrid& grid = check.grid;
  const int64_t left = block * grid.block_columns;
  const int64_t right = std::min(left + grid.block_columns, grid.columns);
  // Whatever went into a transformed block came from the whole row, which has been looked at.
  if (check.mixes_rows) return left >= right;

  const int64_t batch = band / BandsPerBatch(grid);
  const int64_t top = band % BandsPerBatch(grid) * grid.block_rows;
  for (int64_t row = top; row < std::min(top + grid.block_rows, grid.rows); ++row) {
    const int64_t start = (batch * grid.rows + row) * grid.columns;
    if (!AllZero(check.values_dtype, values, start + left, start + right)) return false;
  }
  return true;
}

absl::Status CheckValues(const ScaleCheck& check, const uint8_t* values) {
  const BlockGrid& grid = check.grid;
  const float least = *check.least_value;
  return WithFormat(FloatInputFormats{}, check.values_dtype, [&]<class Format>(Format format) {
    for (int64_t i = 0; i < grid.batches * grid.rows * grid.columns; ++i) {
      const float value = scalar::Decode(format, scalar::CodeAt<Format::kBits>(values, i));
      if (!std::isfinite(value) || (value != 0 && std::abs(value) < least))
        return Decline("a value is %g, which the kernel gets wrong in this mode", value);
    }
    return absl::OkStatus();
  });
}

}  // namespace

absl::Status ScaleCheck::operator()(const uint8_t* values, const uint8_t* scales) const {
  if (least_value) QUANTD_RETURN_IF_ERROR(CheckValues(*this, values));
  const auto check_all = [&]<class Format>(Format format) {
    for (int64_t band = 0; band < grid.batches * BandsPerBatch(grid); ++band) {
      const bool zero_row = mixes_rows && AllZero(values_dtype, values, band * grid.columns,
                                                  (band + 1) * grid.columns);
      for (int64_t block = 0; block < grid.blocks_per_band; ++block) {
        const uint32_t code = scalar::CodeAt<Format::kBits>(scales, ScaleIndex(grid, band, block));
        const float scale = scalar::Decode(format, code);
        if (scale < floor) return Decline("a scale is %g, and the kernel has no floor", scale);
        if (least <= scale && scale <= most) continue;
        if (code == 0 && takes_zero_blocks && (zero_row || IsZeroBlock(*this, values, band, block)))
          continue;
        return Decline("a scale is %g, and the kernel is right only from %g to %g", scale, least,
                       most);
      }
    }
    return absl::OkStatus();
  };
  return WithFormat(FormatList<Float32, Float8E8M0>{}, scale_dtype, check_all);
}

std::function<absl::Status(const StagedBytes&)> OnOutputScales(const ScaleCheck& check) {
  return [check](const StagedBytes& staged) { return check(staged.in[0], staged.out[1]); };
}

}  // namespace quantd::ascend
