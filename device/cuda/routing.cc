#include "device/cuda/routing.h"

#include <algorithm>
#include <numeric>
#include <optional>

#include "absl/strings/str_cat.h"
#include "base/text.h"
#include "device/cuda/calibrator.h"
#include "device/cuda/kernels.h"
#include "device/cuda/matmul.h"
#include "device/device.h"

namespace quantd::cuda {
namespace {

using Grain = ScaleMap::Grain;

// Even in four bits, such a unit is within kMaxSlabElements.
constexpr int64_t kMaxUnitBytes = kMaxSlabElements / 2;

// Enough for the widest vocabulary, at 4 MiB with the zero points.
constexpr int64_t kMaxUnrolledScales = int64_t{1} << 19;

std::optional<NzAxis> AxisOf(const NzShape& shape, const ChannelScales& channels) {
  const auto is = [&](int64_t inner, int64_t count) {
    return channels.inner == inner && std::ssize(channels.scales) == count;
  };
  if (channels.scales.size() <= 1) return NzAxis::kNone;
  if (is(1, shape.columns)) return NzAxis::kColumns;
  if (is(shape.columns, shape.rows)) return NzAxis::kRows;
  if (is(shape.rows * shape.columns, shape.experts)) return NzAxis::kExperts;
  return std::nullopt;
}

absl::Status ClaimChannels(const ChannelScales& channels) {
  if (std::ssize(channels.scales) <= kMaxSlabElements) return absl::OkStatus();
  return absl::UnimplementedError(absl::StrCat("CUDA takes at most ", kMaxSlabElements, " scales"));
}

absl::Status ClaimOf(const Quantize& c) {
  if (c.nz && !AxisOf(*c.nz, c.channels)) {
    return absl::UnimplementedError("CUDA takes NZ scales along one whole axis only");
  }
  return ClaimChannels(c.channels);
}

absl::Status ClaimOf(const Convert& c) {
  if (IsFloatInput(c.x)) return absl::OkStatus();
  return absl::UnimplementedError(
      absl::StrCat("CUDA casts from float32, float16 and bfloat16, but not from ", NameOf(c.x)));
}

absl::Status ClaimBlocks(const BlockScales& scales) {
  if (scales.dtype != DType::kFloat8E4M3 && scales.global_scale == 1) return absl::OkStatus();
  return absl::UnimplementedError("CUDA takes no float8_e4m3fn scales, and no global_scale");
}

absl::Status ClaimOf(const BlockQuantize& c) {
  if (c.scales.zero_points) return absl::UnimplementedError("CUDA chooses no zero points");
  if (!c.group_ends.empty()) return absl::UnimplementedError("CUDA takes no group_index");
  if (c.y == DType::kFloat4E2M1 && !c.scales.is_mx())
    return absl::UnimplementedError("CUDA writes float4_e2m1 in MX blocks only");
  return ClaimBlocks(c.scales);
}

absl::Status ClaimOf(const BlockDequantize& c) { return ClaimBlocks(c.scales); }
absl::Status ClaimOf(const ChannelDequantize& c) { return ClaimChannels(c.channels); }
absl::Status ClaimOf(const PackScales& /*c*/) { return absl::OkStatus(); }
absl::Status ClaimOf(const FlatQuant& /*c*/) { return absl::OkStatus(); }
absl::Status ClaimOf(const QuantMatmul& c) { return ClaimMatmul(c); }

int64_t UnrolledLength(const ChannelScales& channels, int64_t elements) {
  const int64_t count = std::ssize(channels.scales);
  if (elements == 0 || ScaleMap::ForChannels(channels.inner, count, 0).grain != Grain::kElement) {
    return 0;
  }
  const int64_t length = std::lcm(channels.inner * count, int64_t{kChunkElements});
  return length <= std::min(elements, kMaxUnrolledScales) ? length : 0;
}

ScaleMap MapOfChannels(const ChannelScales& channels, int64_t unrolled, int64_t first_span) {
  const int64_t first = first_span * kSpanElements;
  if (unrolled > 0) return ScaleMap::ForChannels(1, unrolled, first);
  return ScaleMap::ForChannels(channels.inner, std::ssize(channels.scales), first);
}

bool TouchesLongRuns(const Convert& /*c*/) { return true; }
bool TouchesLongRuns(const PackScales& /*c*/) { return true; }
// Its codes leave 16 bytes at a time.
bool TouchesLongRuns(const FlatQuant& /*c*/) { return false; }
bool TouchesLongRuns(const QuantMatmul& /*c*/) { return false; }

bool TouchesLongRuns(const BlockQuantize& c) {
  constexpr int64_t kLanes = 8;  // So many neighbours in a row read a whole cache line.
  const BlockGrid& grid = c.scales.grid;
  if (NeedsSteps(c) || !HasOnePassKernel(grid, c.y)) return false;
  return grid.in_pairs ||
         (Teams(grid).size().value() >= kLanes && grid.block_columns >= kLanes * kChunkElements);
}

bool TouchesLongRuns(const auto& with_given_scales) {
  const Grain grain = MapOf(with_given_scales, 0).grain;
  return grain == Grain::kChunk || grain == Grain::kColumn;
}

}  // namespace

absl::Status Claim(const Launch& launch) {
  if (Calibrations::Has(launch.computation)) return ClaimCalibration(launch);
  if (!Computations::Has(launch.computation)) return NoKernelFor(launch.computation);
  const Partition& partition = launch.partition;
  const int64_t unit_bytes = std::max(partition.unit_input_bytes(), partition.unit_output_bytes());
  if (unit_bytes > kMaxUnitBytes) {
    return absl::UnimplementedError(absl::StrCat("CUDA takes rows and bands of at most ",
                                                 FormatBytes(kMaxUnitBytes), ", but these have ",
                                                 FormatBytes(unit_bytes)));
  }
  return Computations::Visit(launch.computation, [](const auto& c) { return ClaimOf(c); });
}

int64_t UnrolledScales(const Quantize& c) {
  return c.nz ? 0 : UnrolledLength(c.channels, c.elements);
}
int64_t UnrolledScales(const ChannelDequantize& c) {
  return UnrolledLength(c.channels, c.elements);
}

ScaleMap MapOf(const Quantize& c, int64_t first_unit) {
  if (c.nz) return ScaleMap::ForNz(*c.nz, *AxisOf(*c.nz, c.channels), first_unit);
  return MapOfChannels(c.channels, UnrolledScales(c), first_unit);
}

ScaleMap MapOf(const ChannelDequantize& c, int64_t first_unit) {
  return MapOfChannels(c.channels, UnrolledScales(c), first_unit);
}

ScaleMap MapOf(const BlockDequantize& c, int64_t first_unit) {
  return ScaleMap::ForBlocks(c.scales.grid, first_unit);
}

bool NeedsSteps(const BlockQuantize& c) {
  return c.scale_ceiling || c.amax_floor != 0 || (c.scales.is_mx() && !c.scales.is_standard_mx());
}

bool HasOnePassKernel(const BlockGrid& grid, DType y) {
  if (grid.in_pairs) return grid.columns % kMxBlock == 0 && Includes(TiledMxFormats{}, y);
  return Teams::CanHold(grid) && Includes(TiledBlockFormats{}, y);
}

bool HasRowKernel(const BlockGrid& grid, DType y) {
  return !Teams::CanHold(grid) && RowTeams::CanHold(grid) && Includes(TiledBlockFormats{}, y);
}

bool SuitsHostMemory(const Computation& computation) {
  return Computations::Visit(computation, [](const auto& c) { return TouchesLongRuns(c); });
}

}  // namespace quantd::cuda
