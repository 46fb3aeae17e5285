// Moves a thread's tile between memory and registers. Decoding, arithmetic and encoding meet in the
// tile, so one kernel serves every mix of dtypes and branches on each only once.
#pragma once

#include <array>
#include <cstdint>

#include "device/cuda/chunk.cuh"

namespace quantd::cuda {

using Tile = std::array<Chunk, kTileChunks>;

// With 64 registers a thread, a multiprocessor holds enough tiles to cover the memory's latency.
inline constexpr uint32_t kResidentThreads = 1024;
inline constexpr uint32_t kTileBlockThreads = 128;
#define QUANTD_TILED_KERNEL \
  __global__ __launch_bounds__(kTileBlockThreads, kResidentThreads / kTileBlockThreads)

// Zeros for kNowhere.
template <uint32_t kBits>
QUANTD_DEVICE_FN Codes<kBits> LoadCodes(const void* data, uint32_t place) {
  if (place == kNowhere) return {};
  if constexpr (kBits == 4) {
    return {__ldg(static_cast<const uint32_t*>(data) + place)};
  } else if constexpr (kBits == 8) {
    const uint2 v = __ldg(static_cast<const uint2*>(data) + place);
    return {v.x, v.y};
  } else if constexpr (kBits == 16) {
    const uint4 v = __ldg(static_cast<const uint4*>(data) + place);
    return {v.x, v.y, v.z, v.w};
  } else {
    const uint4* halves = static_cast<const uint4*>(data) + 2 * size_t{place};
    const uint4 low = __ldg(halves);
    const uint4 high = __ldg(halves + 1);
    return {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
  }
}

// Skips kNowhere. With 32 bits the whole warp calls it.
template <uint32_t kBits>
QUANTD_DEVICE_FN void StoreCodes(void* data, uint32_t place, const Codes<kBits>& codes) {
  if constexpr (kBits == 32) {
    // Two lanes trade halves, so that each instruction fills whole 32-byte sectors.
    const uint32_t odd = threadIdx.x % 2;
    const uint32_t other_place = __shfl_xor_sync(kWholeWarp, place, 1);
    const auto traded = Generate<Codes<16>>(
        [&](int i) { return __shfl_xor_sync(kWholeWarp, odd ? codes[i] : codes[i + 4], 1); });
    const auto store_half = [&](uint32_t chunk, const Codes<16>& half) {
      StoreCodes<16>(data, chunk == kNowhere ? kNowhere : 2 * chunk + odd, half);
    };
    store_half(odd ? other_place : place,
               Generate<Codes<16>>([&](int i) { return odd ? traded[i] : codes[i]; }));
    store_half(odd ? place : other_place,
               Generate<Codes<16>>([&](int i) { return odd ? codes[i + 4] : traded[i]; }));
  } else if (place != kNowhere) {
    if constexpr (kBits == 4) static_cast<uint32_t*>(data)[place] = codes[0];
    if constexpr (kBits == 8) static_cast<uint2*>(data)[place] = {codes[0], codes[1]};
    if constexpr (kBits == 16) {
      static_cast<uint4*>(data)[place] = {codes[0], codes[1], codes[2], codes[3]};
    }
  }
}

QUANTD_DEVICE_FN Chunk LoadFloats(const void* data, uint32_t place) {
  return DecodeChunk(Float32{}, LoadCodes<32>(data, place), nullptr);
}

template <class Formats>
QUANTD_DEVICE_FN Tile LoadTile(Formats formats, const Array& x, const Places& places) {
  return Visit(formats, x.dtype, [&]<class Format>(Format format) {
    // All the loads are under way before the first is needed.
    const auto codes = Generate<std::array<Codes<Format::kBits>, kTileChunks>>(
        [&](int k) { return LoadCodes<Format::kBits>(x.data, places[k]); });
    return Generate<Tile>([&](int k) { return DecodeChunk(format, codes[k], x.tables); });
  });
}

// Stores `to_codes(format, chunk)` for each chunk. The whole warp calls it.
template <class Formats, class ToCodes>
QUANTD_DEVICE_FN void StoreTile(Formats formats, const Array& y, const Places& places,
                                const Tile& tile, const ToCodes& to_codes) {
  Visit(formats, y.dtype, [&]<class Format>(Format format) {
#pragma unroll
    for (uint32_t k = 0; k < kTileChunks; ++k) {
      StoreCodes<Format::kBits>(y.data, places[k], to_codes(format, tile[k]));
    }
  });
}

// Replaces each value with `change(value, k, i)`, for element i of chunk k.
template <class Change>
QUANTD_DEVICE_FN void ChangeTile(Tile& tile, const Change& change) {
  tile = Generate<Tile>(
      [&](int k) { return Generate<Chunk>([&](int i) { return change(tile[k][i], k, i); }); });
}

// A team of more than a warp is a whole thread block.
inline uint32_t BlockThreadsFor(uint32_t team_size) {
  return team_size > kWarpThreads ? team_size : kTileBlockThreads;
}

QUANTD_DEVICE_FN float AmaxAcrossTeam(float amax, uint32_t team_size) {
  return team_size > kWarpThreads ? AmaxAcrossWarps(amax) : AmaxAcrossLanes(amax, team_size);
}

// So many neighbouring lanes hold an MX block between them.
inline constexpr uint32_t kMxLanes = kMxBlock / kChunkElements;

// Scales a tile of MX blocks, leaving no NaN. The whole warp calls it. The lanes that share four
// blocks choose one scale each, and this returns the code of chunk threadIdx.x % kMxLanes.
QUANTD_DEVICE_FN uint32_t ScaleMxTile(Tile& tile, float limit) {
  static_assert(kMxLanes == kTileChunks);
  float own_amax = 0;
#pragma unroll
  for (uint32_t k = 0; k < kTileChunks; ++k) {
    const float amax = AmaxAcrossLanes(Amax(tile[k]), kMxLanes);
    if (k == threadIdx.x % kMxLanes) own_amax = amax;
  }
  const uint32_t code = scalar::MxScaleCode(own_amax, limit);
  const auto multipliers = Generate<std::array<float, kTileChunks>>(
      [&](int k) { return __shfl_sync(kWholeWarp, scalar::MxMultiplier(code), k, kMxLanes); });
  ChangeTile(tile, [&](float x, int k, int) { return x * multipliers[k]; });
  if (__any_sync(kWholeWarp, code == Float8E8M0::kNaNCode)) {
    ChangeTile(tile, [](float v, int, int) { return scalar::ZeroIfNaN(v); });
  }
  return code;
}

// The scale of each chunk's first element, and the slab's first scale for kNowhere.
QUANTD_DEVICE_FN Places ScalesOf(const ScaleMap& map, const Places& places) {
  return Generate<Places>(
      [&](int k) { return map.ScaleOf(places[k] == kNowhere ? 0 : places[k] * kChunkElements); });
}

}  // namespace quantd::cuda
