// The general kernels: an element to a thread, straight from the shared codec. They take the shapes
// that do not fall into chunks, and define what the tiled kernels must write.
#include "device/cuda/element.cuh"
#include "device/cuda/kernels.h"

namespace quantd::cuda {
namespace {

constexpr uint32_t kBlockThreads = 256;

template <class... Parameters, class... Arguments>
cudaError_t EnqueueEach(void (*kernel)(Parameters...), uint32_t count, cudaStream_t stream,
                        const Arguments&... arguments) {
  return Enqueue(kernel, count, kBlockThreads, 0, stream, arguments...);
}

template <class Formats>
QUANTD_DEVICE_FN float LoadValue(Formats formats, const Array& array, uint32_t index) {
  return DecodeAs(formats, array.dtype, LoadCode(array, index));
}

// Calls `visit(element)` in the whole warp, for each element or for those of the seams. An idle
// lane gets an element beyond the slab.
template <class Visitor>
QUANTD_DEVICE_FN void ForEachElement(const Operands& a, const Visitor& visit) {
  if (!a.seams_only) return visit(ThreadIndex());
  const uint32_t chunk = ThreadIndex();
  const uint32_t lane = chunk % kWarpThreads;
  const bool is_seam = chunk * kChunkElements < a.elements && a.map.IsSeam(chunk, a.elements);
  for (uint32_t seams = __ballot_sync(kWholeWarp, is_seam); seams != 0; seams &= seams - 1) {
    const uint32_t seam = chunk - lane + __ffs(seams) - 1;
    visit(lane < kChunkElements ? seam * kChunkElements + lane : kNowhere);
  }
}

uint32_t ThreadsFor(const Operands& a) {
  return a.seams_only ? CeilDiv(a.elements, kChunkElements) : a.elements;
}

// Stores `code_of(element)` if `element` is within `elements`. The whole warp calls it.
template <class CodeOf>
QUANTD_DEVICE_FN void StoreElement(const Array& y, uint32_t element, uint32_t elements,
                                   const CodeOf& code_of) {
  const uint64_t code = element < elements ? code_of(element) : 0;
  if (y.bits == 4) {
    const uint32_t next = __shfl_down_sync(kWholeWarp, static_cast<uint32_t>(code), 1);
    if (element < elements && element % 2 == 0) y.data[element / 2] = code | next << 4;
  } else if (element < elements) {
    StoreCode(y, element, code);
  }
}

template <class CodeOf>
QUANTD_DEVICE_FN void StoreEach(const Operands& a, const CodeOf& code_of) {
  ForEachElement(a, [&](uint32_t element) { StoreElement(a.y, element, a.elements, code_of); });
}

// The input of a quantizer, for output element `element`.
QUANTD_DEVICE_FN float InputOf(const Operands& a, uint32_t element) {
  const bool tiled = a.map.kind == ScaleMap::Kind::kNz;
  const float x = LoadValue(FloatInputFormats{}, a.x, tiled ? a.map.nz.SourceOf(element) : element);
  return a.smooth_scales == nullptr ? x : x * a.smooth_scales[a.map.blocks.ColumnOf(element)];
}

__global__ void QuantizeKernel(const Operands a, Scaling scaling, Rounding rounding) {
  StoreEach(a, [&](uint32_t element) {
    const uint32_t index = a.map.ScaleOf(element);
    const float scale = LoadValue(FormatList<Float32>{}, a.scales, index);
    const float x = InputOf(a, element);
    float value = scaling == Scaling::kDivide ? x / scale : x * scale;
    if (a.zero_points.data != nullptr)
      value += LoadValue(FormatList<Float32>{}, a.zero_points, index);
    return Visit(QuantizedFormats{}, a.y.dtype, [&](auto format) {
      return scalar::Encode(format, Round(format, rounding, value));
    });
  });
}

__global__ void DequantizeKernel(const Operands a, const ScaleOrder order) {
  StoreEach(a, [&](uint32_t element) {
    const uint32_t index = order.PlaceOf(a.map.ScaleOf(element));
    float value = LoadValue(QuantizedFormats{}, a.x, element);
    if (a.zero_points.data != nullptr) value -= LoadValue(ZeroPointFormats{}, a.zero_points, index);
    value *= LoadValue(ScaleFormats{}, a.scales, index);
    return Visit(FloatInputFormats{}, a.y.dtype,
                 [&](auto format) { return scalar::Cast<false>(format, value); });
  });
}

__global__ void ConvertKernel(const Array x, const Array y, uint32_t elements, bool saturate) {
  StoreElement(y, ThreadIndex(), elements, [&](uint32_t element) {
    const float value = LoadValue(FloatInputFormats{}, x, element);
    return Visit(CastTargetFormats{}, y.dtype,
                 [&](auto format) { return CastCode(format, value, saturate); });
  });
}

__global__ void PackScalesKernel(const float* scales, const float* offsets, const Array y,
                                 uint32_t elements, bool round_scale) {
  StoreElement(y, ThreadIndex(), elements, [&](uint32_t element) {
    const float offset = offsets == nullptr ? 0 : offsets[element];
    return Joined(round_scale ? scalar::PackScale<true>(scales[element], offset)
                              : scalar::PackScale<false>(scales[element], offset));
  });
}

__global__ void FindAmaxKernel(const Operands a, float* amax) {
  ForEachElement(a, [&](uint32_t element) {
    const bool inside = element < a.elements;
    RaiseAmax(amax, inside ? a.map.ScaleOf(element) : 0, inside ? InputOf(a, element) : 0);
  });
}

__global__ void ChooseScalesKernel(float* amax, const Array scales, uint32_t blocks,
                                   const ScaleRule rule, const ScaleOptions options) {
  const uint32_t block = ThreadIndex();
  if (block >= blocks) return;
  const ChosenScale scale =
      ChooseScale(rule, scales.dtype, scalar::RaisedAmax(amax[block], options.amax_floor),
                  options.scale_ceiling);
  amax[block] = scale.factor;
  StoreCode(scales, options.order.PlaceOf(block), scale.code);
}

__global__ void RepeatKernel(const Array values, const ChannelMap map, uint32_t count, bool squares,
                             float* entries) {
  if (ThreadIndex() >= count) return;
  const float value = LoadValue(ZeroPointFormats{}, values, map.ChannelOf(ThreadIndex()));
  entries[ThreadIndex()] = squares ? value * value : value;
}

__global__ void PackKernel(const Array matrix, const Packing packing, Fragment* fragments) {
  if (ThreadIndex() >= packing.fragments()) return;
  fragments[ThreadIndex()] = packing.FragmentAt(
      ThreadIndex(), [&](uint32_t element) { return LoadCode(matrix, element); });
}

__global__ void FillTablesKernel(HiFloat8Tables* tables) { tables->Fill(ThreadIndex()); }

}  // namespace

cudaError_t RepeatGeneral(Array values, Repetition repetition, float* entries,
                          cudaStream_t stream) {
  const auto count = static_cast<uint32_t>(repetition.count);
  return EnqueueEach(RepeatKernel, count, stream, values,
                     ChannelMap(repetition.run, repetition.size, 0), count, repetition.squares,
                     entries);
}

cudaError_t PackGeneral(Array matrix, Packing packing, Fragment* fragments, cudaStream_t stream) {
  return EnqueueEach(PackKernel, packing.fragments(), stream, matrix, packing, fragments);
}

cudaError_t FillHiFloat8Tables(HiFloat8Tables* tables, cudaStream_t stream) {
  return EnqueueEach(FillTablesKernel, 1 << HiFloat8Tables::kKeyBits, stream, tables);
}

cudaError_t QuantizeGeneral(const Operands& operands, Scaling scaling, Rounding rounding,
                            cudaStream_t stream) {
  return EnqueueEach(QuantizeKernel, ThreadsFor(operands), stream, operands, scaling, rounding);
}

cudaError_t DequantizeGeneral(const Operands& operands, ScaleOrder order, cudaStream_t stream) {
  return EnqueueEach(DequantizeKernel, ThreadsFor(operands), stream, operands, order);
}

cudaError_t ConvertGeneral(Array x, Array y, uint32_t elements, bool saturate,
                           cudaStream_t stream) {
  return EnqueueEach(ConvertKernel, elements, stream, x, y, elements, saturate);
}

cudaError_t PackScalesGeneral(const float* scales, const float* offsets, Array y, uint32_t elements,
                              bool round_scale, cudaStream_t stream) {
  return EnqueueEach(PackScalesKernel, elements, stream, scales, offsets, y, elements, round_scale);
}

cudaError_t FindAmaxGeneral(const Operands& operands, float* amax, cudaStream_t stream) {
  return EnqueueEach(FindAmaxKernel, ThreadsFor(operands), stream, operands, amax);
}

cudaError_t ChooseScalesGeneral(float* amax, Array scales, uint32_t blocks, ScaleRule rule,
                                ScaleOptions options, cudaStream_t stream) {
  return EnqueueEach(ChooseScalesKernel, blocks, stream, amax, scales, blocks, rule, options);
}

}  // namespace quantd::cuda
