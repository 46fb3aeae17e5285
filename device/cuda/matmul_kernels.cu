#include <array>

#include "device/cuda/matmul_kernels.h"
#include "device/cuda/tile.cuh"

namespace quantd::cuda {
namespace {

constexpr uint32_t kBlockThreads = 256;

using Words = std::array<uint32_t, kChunkElements>;

template <class Formats>
QUANTD_DEVICE_FN Chunk DecodeEach(Formats formats, DType dtype, const Words& codes) {
  return Visit(formats, dtype, [&](auto format) {
    return Generate<Chunk>([&](int i) { return scalar::Decode(format, codes[i]); });
  });
}

// ---- Decoding

// A thread writes one chunk of a line. Its neighbours read the codes that are stored next to its
// own, so they take other lines unless the depth is last.
template <bool kDepthIsLast>
__global__ void DecodeFactorKernel(const Factor f, const Array to, const Divisor lines,
                                   const Divisor chunks) {
  const uint32_t line = kDepthIsLast ? ThreadIndex() / chunks : ThreadIndex() % lines;
  const uint32_t chunk = kDepthIsLast ? ThreadIndex() % chunks : ThreadIndex() / lines;
  // Code 0 is zero in every format, and finite as a scale.
  const auto gather = [&](const Array& array, const auto& index_of) {
    return Generate<Words>([&](uint32_t i) {
      const uint32_t k = chunk * kChunkElements + i;
      if (line >= f.lines || k >= f.depth) return 0U;
      return LoadCode(array, kDepthIsLast ? index_of(line, k) : index_of(k, line));
    });
  };
  const Words codes = gather(f.codes, [&](uint32_t row, uint32_t column) {
    return row * (kDepthIsLast ? f.depth : f.lines) + column;
  });
  Chunk values = DecodeEach(QuantizedFormats{}, f.codes.dtype, codes);
  if (f.scales.data != nullptr) {
    const Words scale_codes = gather(f.scales, [&](uint32_t row, uint32_t column) {
      return f.order.PlaceOf(f.blocks.BlockAt(f.first_row + row, column));
    });
    const Chunk scales = DecodeEach(ScaleFormats{}, f.scales.dtype, scale_codes);
    values = Generate<Chunk>([&](int i) { return values[i] * scales[i]; });
  }
  const bool inside = line < lines.value() && chunk < chunks.value();
  const uint32_t place = inside ? line * chunks.value() + chunk : kNowhere;
  if (to.bits == 8) StoreCodes<8>(to.data, place, EncodeChunk(Int8{}, values));
  if (to.bits == 16) StoreCodes<16>(to.data, place, CastChunk(BFloat16{}, values));
  if (to.bits == 32) StoreCodes<32>(to.data, place, CastChunk(Float32{}, values));
}

// ---- Finishing

QUANTD_DEVICE_FN uint32_t IndexOf(const Entries& entries, uint32_t i) {
  return (entries.first + i) % entries.count;
}

QUANTD_DEVICE_FN float ValueOf(const Entries& entries, uint32_t i, float absent) {
  if (entries.array.data == nullptr) return absent;
  return DecodeAs(FloatInputFormats{}, entries.array.dtype,
                  LoadCode(entries.array, IndexOf(entries, i)));
}

// Adding it changes no value, not even the sign of a zero.
constexpr float kNoAddend = -0.0F;

struct ColumnTerms {
  uint32_t integer_bias = 0;
  float early_bias = kNoAddend;
  float scale = 1;
  float late_bias = kNoAddend;
  float offset = kNoAddend;
};

QUANTD_DEVICE_FN ColumnTerms TermsOf(const Finishing& f, uint32_t column) {
  ColumnTerms terms;
  if (f.biases.array.dtype == DType::kInt32) {
    terms.integer_bias = LoadCode(f.biases.array, IndexOf(f.biases, column));
  } else if (f.has_early_bias) {
    terms.early_bias = ValueOf(f.biases, column, kNoAddend);
  } else {
    terms.late_bias = ValueOf(f.biases, column, kNoAddend);
  }
  if (f.scales.array.dtype == DType::kInt64) {
    const uint2 word =
        __ldg(reinterpret_cast<const uint2*>(f.scales.array.data) + IndexOf(f.scales, column));
    terms.scale = scalar::UnpackScale(word.x);
    if (f.y.dtype == DType::kInt8) terms.offset = scalar::UnpackOffset(word.y);
  } else {
    terms.scale = ValueOf(f.scales, column, 1);
    terms.offset = ValueOf(f.offsets, column, kNoAddend);
  }
  return terms;
}

// A thread takes a chunk's worth of rows in one column, since they share its terms.
__global__ void FinishSumsKernel(const Finishing f, const Divisor columns) {
  const uint32_t column = ThreadIndex() % columns;
  const uint32_t top = ThreadIndex() / columns * kChunkElements;
  if (top >= f.rows) return;
  const auto row_of = [&](uint32_t i) { return min(top + i, f.rows - 1); };
  const ColumnTerms terms = TermsOf(f, column);
  Words codes = Generate<Words>([&](int i) {
    return __ldg(reinterpret_cast<const uint32_t*>(f.sums.data) + row_of(i) * f.stride + column) +
           terms.integer_bias;
  });
  if (f.y.dtype != DType::kInt32) {
    const Chunk sums = DecodeEach(FormatList<Int32, Float32>{}, f.sums.dtype, codes);
    const Chunk values = Generate<Chunk>([&](int i) {
      const float token_scale = ValueOf(f.token_scales, row_of(i), 1);
      return (sums[i] + terms.early_bias) * terms.scale * token_scale + terms.late_bias +
             terms.offset;
    });
    codes = Visit(FloatInputFormats{} + FormatList<Int8, Float8E4M3, HiFloat8>{}, f.y.dtype,
                  [&]<class Format>(Format format) {
                    return Generate<Words>([&](int i) {
                      if constexpr (Format::kBits == 8) {
                        return scalar::Encode(format, values[i]);
                      } else {
                        return scalar::Cast<false>(format, values[i]);
                      }
                    });
                  });
  }
#pragma unroll
  for (uint32_t i = 0; i < kChunkElements; ++i) {
    if (top + i < f.rows) StoreCode(f.y, (top + i) * f.columns + column, codes[i]);
  }
}

}  // namespace

cudaError_t DecodeFactor(const Factor& factor, Array to, uint32_t lines, uint32_t depth,
                         cudaStream_t stream) {
  const int64_t chunks = depth / kChunkElements;
  return Enqueue(factor.depth_is_last ? DecodeFactorKernel<true> : DecodeFactorKernel<false>,
                 lines * chunks, kBlockThreads, 0, stream, factor, to, Divisor(lines),
                 Divisor(chunks));
}

cudaError_t FinishSums(const Finishing& finishing, cudaStream_t stream) {
  return Enqueue(FinishSumsKernel, CeilDiv(finishing.rows, kChunkElements) * finishing.columns,
                 kBlockThreads, 0, stream, finishing, Divisor(finishing.columns));
}

}  // namespace quantd::cuda
