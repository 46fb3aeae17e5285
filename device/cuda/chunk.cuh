// Arithmetic on a chunk in registers.
//
// At the memory's speed a thread has about 25 instructions for each element, so this file takes
// shortcuts past the shared codec. Each gives the same bytes, which
// tests/device/cuda/exhaustive_test.cc checks on every input.
#pragma once

#include <array>
#include <concepts>
#include <cstdint>

#include "device/cuda/element.cuh"
#include "device/cuda/ptx.cuh"

namespace quantd::cuda {

using Chunk = std::array<float, kChunkElements>;

// A chunk as it lies in memory.
template <uint32_t kBits>
using Codes = std::array<uint32_t, kChunkElements * kBits / 32>;

template <class Format, class... Formats>
concept OneOf = (std::same_as<Format, Formats> || ...);

// Returns {make(0), make(1), ...}.
template <class Result, class Make>
QUANTD_DEVICE_FN Result Generate(const Make& make) {
  Result result;
#pragma unroll
  for (uint32_t i = 0; i < std::tuple_size_v<Result>; ++i) result[i] = make(i);
  return result;
}

template <uint32_t kBits>
QUANTD_DEVICE_FN uint32_t CodeAt(const Codes<kBits>& codes, uint32_t i) {
  return codes[i * kBits / 32] >> (i * kBits % 32) & (~0U >> (32 - kBits));
}

// Packs the low bits of code_at(0), code_at(1), ...
template <uint32_t kBits, class CodeOf>
QUANTD_DEVICE_FN Codes<kBits> PackCodes(const CodeOf& code_at) {
  Codes<kBits> codes = {};
#pragma unroll
  for (uint32_t i = 0; i < kChunkElements; ++i) {
    uint32_t& word = codes[i * kBits / 32];
    word = __funnelshift_rc(word, code_at(i), kBits);
  }
  return codes;
}

// ---- Magnitudes

template <size_t kCount>
QUANTD_DEVICE_FN float Amax(const std::array<float, kCount>& values) {
  float amax = fabsf(values[0]);
#pragma unroll
  for (size_t i = 1; i < kCount; ++i) amax = MaxOrNaN(amax, fabsf(values[i]));
  return amax;
}

template <size_t kCount>
QUANTD_DEVICE_FN std::array<float, kCount> AmaxOfEach(const std::array<Chunk, kCount>& chunks) {
  return Generate<std::array<float, kCount>>([&](int k) { return Amax(chunks[k]); });
}

// The largest among each `lanes` neighbours, a power of two. The whole warp calls it.
QUANTD_DEVICE_FN float AmaxAcrossLanes(float amax, uint32_t lanes) {
  if (lanes == kWarpThreads) {
    return scalar::AsFloats(__reduce_max_sync(kWholeWarp, scalar::MagnitudeBits(amax)));
  }
  for (uint32_t distance = 1; distance < lanes; distance *= 2) {
    amax = MaxOrNaN(amax, __shfl_xor_sync(kWholeWarp, amax, distance));
  }
  return amax;
}

// The largest in the thread block. All its threads call it, and meet at a barrier before the next
// call.
QUANTD_DEVICE_FN float AmaxAcrossWarps(float amax) {
  __shared__ float by_warp[kWarpThreads];
  const uint32_t lane = threadIdx.x % kWarpThreads;
  amax = AmaxAcrossLanes(amax, kWarpThreads);
  if (lane == 0) by_warp[threadIdx.x / kWarpThreads] = amax;
  __syncthreads();
  return AmaxAcrossLanes(lane < blockDim.x / kWarpThreads ? by_warp[lane] : 0, kWarpThreads);
}

// ---- Scaling

// Divides many values by one scale, in three instructions each: a product with the reciprocal,
// corrected by its exact remainder, is the correctly rounded quotient.
//
// A result is x / scale, or NaN, which asks for a true division: after an overflow, and for a scale
// that is negative or far from 1. Only quotients below 2^-60 may be off in their last bits, and
// rounding to nearest takes those to zero in every format.
class QuickDivider {
 public:
  QuickDivider() = default;
  QUANTD_DEVICE_FN explicit QuickDivider(float scale) : scale_(scale) {
    const bool in_range = scale >= 0x1p-40F && scale <= 0x1p40F;
    reciprocal_ = in_range ? __frcp_rn(scale) : scalar::AsFloats(Float32::kNaNCode);
  }

  QUANTD_DEVICE_FN float operator()(float x) const {
    const float estimate = x * reciprocal_;
    // Subtracting the excess, rather than adding the remainder, keeps the sign of a zero.
    return __fmaf_rn(-__fmaf_rn(estimate, scale_, -x), reciprocal_, estimate);
  }

 private:
  float scale_;
  float reciprocal_;
};

// Calls `use` with a function that divides any chunk of a block by its scale, and never gives NaN.
template <class Use>
QUANTD_DEVICE_FN void WithBlockDivider(float amax, float scale, const Use& use) {
  const QuickDivider divide(scale);
  if (scalar::IsNumber(divide(amax))) {
    use([&](const Chunk& x) { return Generate<Chunk>([&](int i) { return divide(x[i]); }); });
  } else {
    use([&](const Chunk& x) {
      if (amax == 0 && scale == 0) return Chunk{};  // Padding is common, and 0 / 0 is slow.
      return Generate<Chunk>([&](int i) { return scalar::ZeroIfNaN(x[i] / scale); });
    });
  }
}

// ---- Decoding: scalar::Decode, but for which NaN comes out

template <class Format>
QUANTD_DEVICE_FN Chunk DecodeChunk(Format format, const Codes<Format::kBits>& codes,
                                   const HiFloat8Tables* tables) {
  return Generate<Chunk>([&](uint32_t i) {
    const uint32_t code = CodeAt<Format::kBits>(codes, i);
    if constexpr (std::same_as<Format, Float16>) {
      return HalfToFloat(code);
    } else if constexpr (std::same_as<Format, Float8E5M2>) {
      return HalfToFloat(code << 8);
#ifdef QUANTD_HAS_FLOAT8_INSTRUCTIONS
    } else if constexpr (std::same_as<Format, Float8E4M3>) {
      const uint16_t pair = codes[i / 4] >> (i / 2 % 2 * 16);
      return HalfToFloat(Float8E4M3PairToHalves(pair) >> (i % 2 * 16));
#endif
    } else if constexpr (OneOf<Format, Float4E2M1, Float4E1M2>) {
      // At the bottom of float32's range the two formats' subnormals line up.
      constexpr int kShift = 23 - Format::kFractionBits;
      const int32_t top = static_cast<int32_t>(codes[0] << (28 - 4 * i));
      const uint32_t bits = (top >> (28 - kShift)) & (scalar::kSignBit | 7U << kShift);
      return scalar::AsFloats(bits) * scalar::AsFloats(Format::kRebias + (127U << 23));
    } else if constexpr (std::same_as<Format, HiFloat8>) {
      return scalar::Decode(BFloat16{}, __ldg(tables->values.data() + code));
    } else {
      return scalar::Decode(format, code);
    }
  });
}

// ---- Encoding: scalar::Encode, of values that are not NaN

// A 4-bit float's code without its sign. Each sum is subnormal, so it is rounded to a whole number
// of kUnit, and its bits are that number.
template <class Format>
QUANTD_DEVICE_FN uint32_t Float4Magnitude(float x) {
  constexpr float kUnit = Float32::kSmallest;
  if constexpr (std::same_as<Format, Float4E1M2>) {
    return scalar::AsWords(fminf(fabsf(x), Format::kMax) * (4 * kUnit));
  } else {
    // The code climbs by 4 from 0 to 2, by 2 more up to 4, and by 1 more up to 6.
    const auto part_from = [&](float start) {
      return __saturatef(__fmaf_rn(fabsf(x), 0.5F, -0.5F * start));
    };
    const float to_four = __fmaf_rn(part_from(2), 2 * kUnit, part_from(0) * (4 * kUnit));
    return scalar::AsWords(__fmaf_rn(part_from(4), kUnit, to_four));
  }
}

template <class Format>
QUANTD_DEVICE_FN Codes<Format::kBits> EncodeChunk(Format format, const Chunk& x,
                                                  const HiFloat8Tables* tables = nullptr) {
  using Result = Codes<Format::kBits>;
  if constexpr (std::same_as<Format, Int32>) {
    return Generate<Result>([&](int i) { return __float2int_rn(x[i]); });
  } else if constexpr (OneOf<Format, Int8, Uint8>) {
    return Generate<Result>([&](int word) {
      const auto at = [&](int i) { return __float2int_rn(x[4 * word + i]); };
      return PushIntegers<Format>(PushIntegers<Format>(0, at(3), at(2)), at(1), at(0));
    });
  } else if constexpr (std::same_as<Format, Int4>) {
    return PackCodes<4>([&](int i) {
      return scalar::AsWords(fminf(fmaxf(x[i], Format::kMin), Format::kMax) + 0x1.8p23F);
    });
#ifdef QUANTD_HAS_FLOAT8_INSTRUCTIONS
  } else if constexpr (OneOf<Format, Float8E4M3, Float8E5M2>) {
    return Generate<Result>([&](int word) {
      return __byte_perm(EncodeFloat8Pair<Format>(x[4 * word], x[4 * word + 1]),
                         EncodeFloat8Pair<Format>(x[4 * word + 2], x[4 * word + 3]), 0x5410);
    });
#endif
  } else if constexpr (OneOf<Format, Float4E2M1, Float4E1M2>) {
    uint32_t word = 0;
#pragma unroll
    for (int i = kChunkElements - 1; i >= 0; --i) {
      word = __funnelshift_l(scalar::AsWords(x[i]), word, 1) * 8 + Float4Magnitude<Format>(x[i]);
    }
    return {word};
  } else if constexpr (std::same_as<Format, HiFloat8>) {
    return PackCodes<8>([&](int i) {
      return __ldg(tables->codes.data() +
                   (scalar::AsWords(x[i]) >> (32 - HiFloat8Tables::kKeyBits)));
    });
  } else {
    return PackCodes<Format::kBits>([&](int i) { return scalar::NearestCode<true>(format, x[i]); });
  }
}

// ---- Casting to a float input format: scalar::Cast<false>

template <class Format>
QUANTD_DEVICE_FN Codes<Format::kBits> CastChunk(Format format, const Chunk& x) {
  return Generate<Codes<Format::kBits>>([&](int i) {
    if constexpr (Format::kBits == 32) {
      return scalar::Cast<false>(format, x[i]);
    } else {
      // As int16, only the instruction's NaN lies above the format's own.
      return __vmins2(RoundPair<Format>(x[2 * i], x[2 * i + 1]), Format::kNaNCode * 0x10001);
    }
  });
}

}  // namespace quantd::cuda
