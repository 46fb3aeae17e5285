#include "device/cuda/enqueue.h"

#include <algorithm>
#include <cmath>

#include "device/cuda/gpu.h"
#include "device/cuda/kernels.h"
#include "device/cuda/matmul.h"
#include "device/cuda/residents.h"
#include "device/cuda/routing.h"
#include "device/scalar_rules.h"

namespace quantd::cuda {
namespace {

using Grain = ScaleMap::Grain;

// ---- Scratch memory: a float for each block that takes several passes, after FlatQuant's u

int64_t FloatBytes(int64_t count) { return count * int64_t{sizeof(float)}; }

DType TransformedType(const FlatQuant& c) {
  return c.y == DType::kFloat4E2M1 ? DType::kBFloat16 : DType::kFloat32;
}

int64_t TransformedBytes(const FlatQuant& c, int64_t tokens) {
  return RoundUp(BytesOf(TransformedType(c), tokens * c.rows * c.columns), kArrayAlignment);
}

int64_t ScratchOf(const BlockQuantize& c, int64_t units) {
  return FloatBytes(units * c.scales.grid.blocks_per_unit());
}

int64_t ScratchOf(const FlatQuant& c, int64_t tokens) {
  if (FusedTiling(c)) return 0;
  return TransformedBytes(c, tokens) +
         FloatBytes(tokens * 2 * CeilDiv(c.rows * c.columns, kMxPair));
}

int64_t ScratchOf(const QuantMatmul& c, int64_t units) { return MatmulScratchBytes(c, units); }
int64_t ScratchOf(const auto& /*computation*/, int64_t /*units*/) { return 0; }

// ---- Enqueuing

// Enqueues one slab, for whichever computation it is called with.
class Enqueuer {
 public:
  Enqueuer(const Partition& partition, const DeviceSlab& slab, bool tuned, cudaStream_t stream)
      : partition_(partition), slab_(slab), tuned_(tuned), stream_(stream) {}

  cudaError_t operator()(const Quantize& c) const {
    const auto is_finite = [](float value) { return std::isfinite(value); };
    const bool suits_tiles =
        c.channels.zero_points.empty() || (IsInteger(c.y) && BitsOf(c.y) >= 8) ||
        (slab_.knows_residents && std::ranges::all_of(c.channels.zero_points, is_finite));
    if (suits_tiles) return QuantizeGiven(WithChannels(c), c.scaling, c.rounding);
    return QuantizeGeneral(WithChannels(c), c.scaling, c.rounding, stream_);
  }

  cudaError_t operator()(const Convert& c) const {
    if (c.x == c.y) {
      return cudaMemcpyAsync(slab_.outputs[0], slab_.inputs[0], OutputBytes(0), cudaMemcpyDefault,
                             stream_);
    }
    const Operands a = OperandsOf(c);
    return (tuned_ ? ConvertTiled : ConvertGeneral)(a.x, a.y, a.elements, c.saturate, stream_);
  }

  cudaError_t operator()(const PackScales& c) const {
    const int64_t first = slab_.first_unit * kSpanElements;
    return PackScalesGeneral(Floats(0) + first, c.offsets.empty() ? nullptr : Floats(1) + first,
                             {slab_.outputs[0], DType::kInt64}, Elements(DType::kInt64),
                             c.round_scale, stream_);
  }

  cudaError_t operator()(const FlatQuant& c) const {
    const int64_t tokens =
        std::clamp<int64_t>(c.active_tokens - slab_.first_unit, 0, slab_.num_units);
    if (tokens > 0) QUANTD_CUDA_TRY(Transform(c, tokens));
    // Second, since the last chunk of the active tokens may run on into the others.
    for (int output = 0; output < 2 && tokens < slab_.num_units; ++output) {
      const int64_t written = partition_.outputs[output].SizeOf(0, tokens);
      QUANTD_CUDA_TRY(cudaMemsetAsync(slab_.outputs[output] + written, 0,
                                      OutputBytes(output) - written, stream_));
    }
    return cudaSuccess;
  }

  cudaError_t operator()(const BlockQuantize& c) const {
    Operands operands = OperandsOf(c);
    operands.scales = {slab_.outputs[1], c.scales.dtype};
    operands.smooth_scales = Floats(0);
    const ScaleRule rule = c.scales.is_mx()
                               ? MxRule(c.y, c.dst_type_max)
                               : ScaleRule{ScaleRule::Kind::kBlock, c.dst_type_max, c.scale_floor};
    const BlockGrid& grid = c.scales.grid;
    operands.map = ScaleMap::ForBlocks(grid, slab_.first_unit);
    const int64_t blocks = slab_.num_units * grid.blocks_per_unit();
    if (!NeedsSteps(c))
      return QuantizeBlocks(operands, grid, blocks, rule, c.rounding, slab_.scratch);
    return QuantizeInSteps(
        operands, blocks, rule, c.rounding, slab_.scratch,
        {c.amax_floor, c.scale_ceiling.value_or(Float32::kMax), ScaleOrder(grid)});
  }

  cudaError_t operator()(const ChannelDequantize& c) const { return Dequantize(WithChannels(c)); }

  cudaError_t operator()(const BlockDequantize& c) const {
    Operands operands = OperandsOf(c);
    operands.scales = {slab_.inputs[1], c.scales.dtype};
    if (c.scales.zero_points) operands.zero_points = {slab_.inputs[2], *c.scales.zero_points};
    operands.map = MapOf(c, slab_.first_unit);
    return Dequantize(operands, ScaleOrder(c.scales.grid));
  }

 private:
  static ScaleRule MxRule(DType y, float dst_type_max) {
    return {ScaleRule::Kind::kMx, MxLimit(y, dst_type_max)};
  }

  int64_t OutputBytes(int output) const {
    return partition_.outputs[output].SizeOf(slab_.first_unit, slab_.num_units);
  }
  uint32_t Elements(DType y) const { return OutputBytes(0) * 8 / BitsOf(y); }
  const float* Floats(int resident) const {
    return reinterpret_cast<const float*>(slab_.residents[resident]);
  }

  Operands OperandsOf(const auto& c) const {
    const auto* tables = reinterpret_cast<const HiFloat8Tables*>(slab_.residents[kTablesResident]);
    return {.x = {slab_.inputs[0], c.x, tables},
            .y = {slab_.outputs[0], c.y, tables},
            .elements = Elements(c.y)};
  }

  Operands WithChannels(const auto& c) const {
    Operands operands = OperandsOf(c);
    operands.scales = {slab_.residents[0], DType::kFloat32};
    operands.zero_points = {slab_.residents[1], DType::kFloat32};
    operands.map = MapOf(c, slab_.first_unit);
    return operands;
  }

  // Enqueues whichever of two kernels for the same work can do it, and for seams both.
  template <class... Arguments>
  cudaError_t EnqueueEither(auto* tiled, const auto& general, Operands operands,
                            Arguments... arguments) const {
    if (tuned_ && operands.map.grain != Grain::kElement && operands.smooth_scales == nullptr) {
      QUANTD_CUDA_TRY(tiled(operands, arguments..., stream_));
      if (operands.map.grain != Grain::kSeamed) return cudaSuccess;
      operands.seams_only = true;
    }
    return general(operands, arguments..., stream_);
  }

  cudaError_t QuantizeGiven(const Operands& operands, Scaling scaling, Rounding rounding) const {
    return EnqueueEither(QuantizeTiled, QuantizeGeneral, operands, scaling, rounding);
  }

  // Scales that take turns are for blocks of one column, which never reach the tiled kernel.
  cudaError_t Dequantize(const Operands& operands, ScaleOrder order = {}) const {
    const auto general = [&](const Operands& rest, cudaStream_t stream) {
      return DequantizeGeneral(rest, order, stream);
    };
    return EnqueueEither(DequantizeTiled, general, operands);
  }

  // Reads x twice: for the scales, and then for the codes.
  cudaError_t QuantizeInSteps(Operands operands, int64_t blocks, ScaleRule rule, Rounding rounding,
                              uint8_t* scratch, ScaleOptions options = {}) const {
    auto* amax = reinterpret_cast<float*>(scratch);
    QUANTD_CUDA_TRY(cudaMemsetAsync(amax, 0, FloatBytes(blocks), stream_));
    QUANTD_CUDA_TRY(EnqueueEither(FindAmaxTiled, FindAmaxGeneral, operands, amax));
    QUANTD_CUDA_TRY(ChooseScalesGeneral(amax, operands.scales, blocks, rule, options, stream_));
    operands.scales = {amax, DType::kFloat32};
    const Scaling scaling =
        rule.kind == ScaleRule::Kind::kMx ? Scaling::kMultiply : Scaling::kDivide;
    return rounding == Rounding::kNearest ? QuantizeGiven(operands, scaling, rounding)
                                          : QuantizeGeneral(operands, scaling, rounding, stream_);
  }

  cudaError_t QuantizeBlocks(const Operands& operands, const BlockGrid& grid, int64_t blocks,
                             ScaleRule rule, Rounding rounding, uint8_t* scratch) const {
    if (tuned_ && HasOnePassKernel(grid, operands.y.dtype)) {
      if (!grid.in_pairs) return QuantizeBlocksTiled(operands, Teams(grid), blocks, rule, stream_);
      if (grid.columns % kMxPair != 0) {
        QUANTD_CUDA_TRY(cudaMemsetAsync(operands.scales.data, 0, blocks, stream_));
      }
      return QuantizeMxTiled(operands, rule.parameter, rounding, stream_);
    }
    if (tuned_ && HasRowKernel(grid, operands.y.dtype)) {
      return QuantizeRowsTiled(operands, grid.columns, rule, stream_);
    }
    return QuantizeInSteps(operands, blocks, rule, rounding, scratch);
  }

  // FlatQuant on the slab's first `tokens` tokens.
  cudaError_t Transform(const FlatQuant& c, int64_t tokens) const {
    const bool mx = c.y == DType::kFloat4E2M1;
    const ScaleRule rule =
        mx ? MxRule(c.y, c.dst_type_max) : ScaleRule{ScaleRule::Kind::kFlatQuant, c.clip_ratio};
    FlatOperands flat = {.x = {slab_.inputs[0], c.x},
                         .y = {slab_.outputs[0], c.y},
                         .scales = {slab_.outputs[1], mx ? DType::kFloat8E8M0 : DType::kFloat32},
                         .tokens = static_cast<uint32_t>(tokens),
                         .rows = static_cast<uint32_t>(c.rows),
                         .columns = static_cast<uint32_t>(c.columns),
                         .tiling = TilingOf(c),
                         .left = reinterpret_cast<const Fragment*>(slab_.residents[0]),
                         .right = reinterpret_cast<const Fragment*>(slab_.residents[1])};
    if (FusedTiling(c)) return FlatQuantFused(flat, rule, stream_);

    // With u in scratch memory, each token is a row to quantize.
    const int64_t width = c.rows * c.columns;
    const BlockGrid grid = mx ? BlockGrid::Mx(tokens, width) : BlockGrid::Rows(tokens, width);
    const Operands rows = {.x = {slab_.scratch, TransformedType(c)},
                           .y = flat.y,
                           .scales = flat.scales,
                           .elements = static_cast<uint32_t>(tokens * width),
                           .map = ScaleMap::ForBlocks(grid, 0)};
    flat.y = rows.x;
    QUANTD_CUDA_TRY(TransformGeneral(flat, stream_));
    uint8_t* scratch = slab_.scratch + TransformedBytes(c, tokens);
    return QuantizeBlocks(rows, grid, tokens * grid.blocks_per_band, rule, Rounding::kNearest,
                          scratch);
  }

  const Partition& partition_;
  const DeviceSlab& slab_;
  bool tuned_;
  cudaStream_t stream_;
};

}  // namespace

int64_t ScratchBytes(const Computation& computation, int64_t num_units) {
  return Computations::Visit(computation, [&](const auto& c) { return ScratchOf(c, num_units); });
}

absl::Status EnqueueSlab(const Launch& launch, const DeviceSlab& slab, cudaStream_t stream,
                         Kernels kernels) {
  const Enqueuer enqueue(launch.partition, slab, kernels == Kernels::kFastest, stream);
  return Computations::Visit(launch.computation, [&]<class C>(const C& c) {
    if constexpr (std::same_as<C, QuantMatmul>) {
      return EnqueueMatmul(c, slab, stream);
    } else {
      return Check(enqueue(c), "launching a kernel");
    }
  });
}

}  // namespace quantd::cuda
