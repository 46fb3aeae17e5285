// One element at a time, of a dtype that is known only at run time. All threads of a kernel take
// the same branch, which is cheap, and spares compiling a kernel for each mix of dtypes.
#pragma once

#include <cstdint>

#include "device/cuda/kernels.h"
#include "device/scalar_rules.h"

#define QUANTD_DEVICE_FN __device__ __forceinline__

namespace quantd::scalar {

#define QUANTD_LANE_FN QUANTD_DEVICE_FN
#include "device/directed_rounding-inl.h"
#undef QUANTD_LANE_FN

}  // namespace quantd::scalar

namespace quantd::cuda {

inline constexpr uint32_t kWholeWarp = ~0U;

QUANTD_DEVICE_FN uint32_t ThreadIndex() { return blockIdx.x * blockDim.x + threadIdx.x; }

// Enqueues at least `threads` threads, in whole blocks.
template <class... Parameters, class... Arguments>
cudaError_t Enqueue(void (*kernel)(Parameters...), int64_t threads, uint32_t block_threads,
                    size_t shared_bytes, cudaStream_t stream, const Arguments&... arguments) {
  if (threads == 0) return cudaSuccess;
  const cudaLaunchConfig_t config = {.gridDim = dim3(CeilDiv(threads, block_threads)),
                                     .blockDim = dim3(block_threads),
                                     .dynamicSmemBytes = shared_bytes,
                                     .stream = stream};
  return cudaLaunchKernelEx(&config, kernel, arguments...);
}

// Calls `visit(Format{})` for the format of `dtype`, which must be in the list.
template <class First, class... Rest, class Visitor>
QUANTD_DEVICE_FN auto Visit(FormatList<First, Rest...>, DType dtype, const Visitor& visit) {
  if constexpr (sizeof...(Rest) > 0) {
    if (dtype != First::kDType) return Visit(FormatList<Rest...>{}, dtype, visit);
  }
  return visit(First{});
}

// For up to 32 bits.
QUANTD_DEVICE_FN uint32_t LoadCode(const Array& array, uint32_t index) {
  if (array.bits == 32) return __ldg(reinterpret_cast<const uint32_t*>(array.data) + index);
  if (array.bits == 16) return __ldg(reinterpret_cast<const uint16_t*>(array.data) + index);
  if (array.bits == 8) return __ldg(array.data + index);
  return scalar::CodeAt<4>(array.data, index);
}

// For 8 bits and more.
QUANTD_DEVICE_FN void StoreCode(const Array& array, uint32_t index, uint64_t code) {
  if (array.bits == 8) array.data[index] = code;
  if (array.bits == 16) reinterpret_cast<uint16_t*>(array.data)[index] = code;
  if (array.bits == 32) reinterpret_cast<uint32_t*>(array.data)[index] = code;
  if (array.bits == 64) reinterpret_cast<uint64_t*>(array.data)[index] = code;
}

template <class Formats>
QUANTD_DEVICE_FN float DecodeAs(Formats formats, DType dtype, uint32_t code) {
  return Visit(formats, dtype, [&](auto format) { return scalar::Decode(format, code); });
}

using ScaleFormats = FormatList<Float32, Float8E8M0, BFloat16, Float16>;
using ZeroPointFormats = FormatList<Float32, Int8, Uint8, Int32, BFloat16, Float16>;

// Returns a value that encoding, which rounds to nearest, takes to the right code.
template <class Format>
QUANTD_DEVICE_FN float Round(Format format, Rounding rounding, float x) {
  if constexpr (IntegerFormat<Format>) {
    if (rounding == Rounding::kFloor) return scalar::RoundToIntegral<Rounding::kFloor>(x);
    if (rounding == Rounding::kCeil) return scalar::RoundToIntegral<Rounding::kCeil>(x);
    if (rounding == Rounding::kTruncate) return scalar::RoundToIntegral<Rounding::kTruncate>(x);
  } else if constexpr (Format::kBits == 4) {
    if (rounding != Rounding::kNearest) return scalar::Directed(format, x, rounding);
  }
  return x;
}

QUANTD_DEVICE_FN uint64_t Joined(uint32_t code) { return code; }
QUANTD_DEVICE_FN uint64_t Joined(scalar::WordPair code) {
  return uint64_t{code.high} << 32 | code.low;
}

template <class Format>
QUANTD_DEVICE_FN uint64_t CastCode(Format format, float x, bool saturate) {
  return Joined(saturate ? scalar::Cast<true>(format, x) : scalar::Cast<false>(format, x));
}

struct ChosenScale {
  uint32_t code;
  float factor;  // What the block is divided by, or for MX multiplied by.
};

QUANTD_DEVICE_FN ChosenScale ChooseScale(const ScaleRule& rule, DType dtype, float amax,
                                         float ceiling = Float32::kMax) {
  if (rule.kind == ScaleRule::Kind::kMx) {
    const uint32_t code = scalar::MxScaleCode(amax, rule.parameter);
    return {code, scalar::MxMultiplier(code)};
  }
  if (rule.kind == ScaleRule::Kind::kFlatQuant) {
    const uint32_t code = scalar::FlatQuantScaleCode(amax, rule.parameter);
    return {code, scalar::AsFloats(code)};
  }
  return Visit(FloatInputFormats{}, dtype, [&]<class Scale>(Scale format) {
    const uint32_t code = scalar::BlockScaleCode<Scale>(amax, rule.parameter, rule.scale_floor,
                                                        /*global_scale=*/1, ceiling);
    return ChosenScale{code, scalar::Decode(format, code)};
  });
}

// Raises amax[block] to `magnitude`. The whole warp calls it, with zeros in idle lanes.
QUANTD_DEVICE_FN void RaiseAmax(float* amax, uint32_t block, float magnitude) {
  uint32_t bits = scalar::MagnitudeBits(magnitude);
  // One atomic serves a warp that lies within one block.
  if (__all_sync(kWholeWarp, block == __shfl_sync(kWholeWarp, block, 0))) {
    bits = __reduce_max_sync(kWholeWarp, bits);
    if (threadIdx.x % kWarpThreads != 0) return;
  }
  if (bits != 0) atomicMax(reinterpret_cast<uint32_t*>(amax) + block, bits);
}

}  // namespace quantd::cuda
