// The tiled kernels whose scales are given.
#include <array>
#include <cmath>
#include <type_traits>

#include "device/cuda/kernels.h"
#include "device/cuda/tile.cuh"

namespace quantd::cuda {
namespace {

// A tile's scales or zero points where each chunk has one. Decoding them is a second step, so that
// it can wait until the tile's own loads are under way.
class ByChunk {
 public:
  QUANTD_DEVICE_FN ByChunk(const ScaleMap& map, const Places& places)
      : indices_(ScalesOf(map, places)) {}

  QUANTD_DEVICE_FN Places Load(const Array& array) const {
    return Generate<Places>([&](int k) { return LoadCode(array, indices_[k]); });
  }

  template <class Formats>
  static QUANTD_DEVICE_FN auto Decode(Formats formats, DType dtype, const Places& codes) {
    return Visit(formats, dtype, [&](auto format) {
      return Generate<std::array<float, kTileChunks>>(
          [&](int k) { return scalar::Decode(format, codes[k]); });
    });
  }

  // Which of them element i of chunk k uses.
  static QUANTD_DEVICE_FN int Pick(int k, int /*i*/) { return k; }

 private:
  Places indices_;
};

// The same where each column has one, in float32.
class ByColumn {
 public:
  QUANTD_DEVICE_FN ByColumn(const ScaleMap& map, const Places& places)
      : run_(ScalesOf(map, places)[0] / kChunkElements) {}

  QUANTD_DEVICE_FN Chunk Load(const Array& array) const { return LoadFloats(array.data, run_); }

  template <class Formats>
  static QUANTD_DEVICE_FN Chunk Decode(Formats, DType, const Chunk& values) {
    return values;
  }

  static QUANTD_DEVICE_FN int Pick(int /*k*/, int i) { return i; }

 private:
  uint32_t run_;
};

// ---- Quantize

QUANTD_DEVICE_FN Tile LoadInput(const Operands& a, const Places& places) {
  Places sources = places;
  if (a.map.kind == ScaleMap::Kind::kNz) {
    sources = Generate<Places>([&](int k) {
      if (places[k] == kNowhere) return kNowhere;
      return a.map.nz.SourceOf(places[k] * kChunkElements) / kChunkElements;
    });
  }
  return LoadTile(FloatInputFormats{}, a.x, sources);
}

template <class By>
QUANTD_TILED_KERNEL void QuantizeKernel(const Operands a, const Spread spread, Scaling scaling,
                                        Rounding rounding) {
  const auto load_floats = [](const By& by, const Array& array) {
    return By::Decode(FormatList<Float32>{}, array.dtype, by.Load(array));
  };
  const Places places = spread.PlacesOf(ThreadIndex());
  const By by(a.map, places);
  const auto scales = load_floats(by, a.scales);
  Tile tile = LoadInput(a, places);

  if (scaling == Scaling::kMultiply) {
    ChangeTile(tile, [&](float x, int k, int i) { return x * scales[By::Pick(k, i)]; });
  } else {
    const auto dividers = Generate<std::array<QuickDivider, scales.size()>>(
        [&](int j) { return QuickDivider(scales[j]); });
    ChangeTile(tile, [&](float x, int k, int i) { return dividers[By::Pick(k, i)](x); });
  }
  const bool has_nan = !scalar::IsNumber(Amax(AmaxOfEach(tile)));
  // The other roundings can tell a tiny quotient from zero.
  if (scaling == Scaling::kDivide && (has_nan || rounding != Rounding::kNearest)) {
    tile = LoadInput(a, places);
    ChangeTile(tile, [&](float x, int k, int i) { return x / scales[By::Pick(k, i)]; });
  }
  if (a.zero_points.data != nullptr) {
    const auto zero_points = load_floats(by, a.zero_points);
    ChangeTile(tile, [&](float v, int k, int i) { return v + zero_points[By::Pick(k, i)]; });
  }
  if (has_nan) ChangeTile(tile, [](float v, int, int) { return scalar::ZeroIfNaN(v); });
  if (rounding == Rounding::kFloor) ChangeTile(tile, [](float v, int, int) { return floorf(v); });
  if (rounding == Rounding::kCeil) ChangeTile(tile, [](float v, int, int) { return ceilf(v); });
  if (rounding == Rounding::kTruncate)
    ChangeTile(tile, [](float v, int, int) { return truncf(v); });
  StoreTile(QuantizedFormats{}, a.y, places, tile, [&](auto format, const Chunk& chunk) {
    return EncodeChunk(format, chunk, a.y.tables);
  });
}

// ---- Dequantize

template <class By>
QUANTD_TILED_KERNEL void DequantizeKernel(const Operands a, const Spread spread) {
  const Places places = spread.PlacesOf(ThreadIndex());
  const By by(a.map, places);
  const auto scale_codes = by.Load(a.scales);
  Tile tile = LoadTile(QuantizedFormats{}, a.x, places);
  if (a.zero_points.data != nullptr) {
    const auto zero_points =
        By::Decode(ZeroPointFormats{}, a.zero_points.dtype, by.Load(a.zero_points));
    ChangeTile(tile, [&](float v, int k, int i) { return v - zero_points[By::Pick(k, i)]; });
  }
  const auto scales = By::Decode(ScaleFormats{}, a.scales.dtype, scale_codes);
  ChangeTile(tile, [&](float v, int k, int i) { return v * scales[By::Pick(k, i)]; });
  StoreTile(FloatInputFormats{}, a.y, places, tile,
            [](auto format, const Chunk& chunk) { return CastChunk(format, chunk); });
}

// ---- Convert

// Out of line, since it is rare and long.
template <class Format>
__device__ __noinline__ uint32_t CastByCodec(float x, bool saturate) {
  return CastCode(Format{}, x, saturate);
}

template <class Format>
QUANTD_DEVICE_FN Codes<Format::kBits> ConvertChunk(Format format, Chunk x, bool saturate,
                                                   const HiFloat8Tables* tables) {
  constexpr uint32_t kBits = Format::kBits;
  if constexpr (std::same_as<Format, Bool>) {
    return PackCodes<kBits>([&](int i) { return scalar::Cast<false>(format, x[i]); });
  } else if constexpr (std::same_as<Format, Uint32>) {
    return PackCodes<kBits>([&](int i) { return __float2uint_rz(x[i]); });
  } else if constexpr (IntegerFormat<Format>) {
    const int32_t lowest = saturate ? static_cast<int32_t>(Format::kMin) : INT32_MIN;
    const int32_t largest = saturate ? static_cast<int32_t>(Format::kLargest) : INT32_MAX;
    return PackCodes<kBits>([&](int i) { return min(max(__float2int_rz(x[i]), lowest), largest); });
  } else if constexpr (kBits >= 16) {
    if (saturate) {
      x = Generate<Chunk>(
          [&](int i) { return -MaxOrNaN(-MaxOrNaN(x[i], -Format::kMax), -Format::kMax); });
    }
    return CastChunk(format, x);
  } else {
    // Casting differs from encoding only in NaN and in an overflow that does not saturate.
    if (Amax(x) <= (saturate || kBits == 4 ? INFINITY : Format::kMax)) {
      return EncodeChunk(format, x, tables);
    }
    return PackCodes<kBits>([&](int i) { return CastByCodec<Format>(x[i], saturate); });
  }
}

QUANTD_TILED_KERNEL void ConvertKernel(const Array x, const Array y, const Spread spread,
                                       bool saturate) {
  const Places places = spread.PlacesOf(ThreadIndex());
  StoreTile(FloatInputFormats{} + QuantizedFormats{} + FormatList<Bool, Int16, Uint16, Uint32>{}, y,
            places, LoadTile(FloatInputFormats{}, x, places), [&](auto format, const Chunk& chunk) {
              return ConvertChunk(format, chunk, saturate, y.tables);
            });
}

// To 64 bits, where two elements make a store of 16 bytes. A thread takes as many pairs as a tile
// has chunks.
__global__ void WidenKernel(const Array x, const Array y, uint32_t pairs, bool saturate) {
  const uint32_t first = blockIdx.x * blockDim.x * kTileChunks + threadIdx.x;
  const auto values = Visit(FloatInputFormats{}, x.dtype, [&]<class Format>(Format format) {
    using Pair = std::conditional_t<Format::kBits == 32, uint2, ushort2>;
    return Generate<std::array<float2, kTileChunks>>([&](int k) {
      const Pair codes =
          reinterpret_cast<const Pair*>(x.data)[min(first + k * blockDim.x, pairs - 1)];
      return float2{scalar::Decode(format, codes.x), scalar::Decode(format, codes.y)};
    });
  });
  Visit(FormatList<Float64, Int64, Uint64, Complex64>{}, y.dtype, [&](auto format) {
#pragma unroll
    for (uint32_t k = 0; k < kTileChunks; ++k) {
      if (first + k * blockDim.x >= pairs) break;
      reinterpret_cast<ulonglong2*>(y.data)[first + k * blockDim.x] = {
          CastCode(format, values[k].x, saturate), CastCode(format, values[k].y, saturate)};
    }
  });
}

bool IsByColumn(const Operands& operands) { return operands.map.grain == ScaleMap::Grain::kColumn; }

}  // namespace

cudaError_t QuantizeTiled(const Operands& operands, Scaling scaling, Rounding rounding,
                          cudaStream_t stream) {
  const Spread spread(operands.elements, operands.map.period);
  return Enqueue(IsByColumn(operands) ? QuantizeKernel<ByColumn> : QuantizeKernel<ByChunk>,
                 spread.threads(), kTileBlockThreads, 0, stream, operands, spread, scaling,
                 rounding);
}

cudaError_t DequantizeTiled(const Operands& operands, cudaStream_t stream) {
  const Spread spread(operands.elements, operands.map.period);
  return Enqueue(IsByColumn(operands) ? DequantizeKernel<ByColumn> : DequantizeKernel<ByChunk>,
                 spread.threads(), kTileBlockThreads, 0, stream, operands, spread);
}

cudaError_t ConvertTiled(Array x, Array y, uint32_t elements, bool saturate, cudaStream_t stream) {
  if (y.bits == 64) {
    const uint32_t pairs = CeilDiv(elements, 2);
    return Enqueue(WidenKernel, CeilDiv(pairs, kTileChunks), kTileBlockThreads, 0, stream, x, y,
                   pairs, saturate);
  }
  const Spread spread(elements, 1);
  return Enqueue(ConvertKernel, spread.threads(), kTileBlockThreads, 0, stream, x, y, spread,
                 saturate);
}

}  // namespace quantd::cuda
