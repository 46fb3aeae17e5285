#include "device/cuda/residents.h"

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "device/cuda/kernels.h"
#include "device/cuda/matmul.h"
#include "device/cuda/routing.h"
#include "tensor/buffer.h"

namespace quantd::cuda {
namespace {

const HiFloat8Tables& Tables() {
  static const HiFloat8Tables tables = [] {
    HiFloat8Tables made;
    for (uint32_t i = 0; i < made.codes.size(); ++i) made.Fill(i);
    return made;
  }();
  return tables;
}

absl::Cord ToCord(const std::vector<float>& values) {
  return Borrow(values.data(), std::ssize(values) * int64_t{sizeof(float)});
}

template <class T>
absl::Cord ToCord(std::vector<T>&& values) {
  const absl::string_view bytes(reinterpret_cast<const char*>(values.data()),
                                values.size() * sizeof(T));
  return absl::MakeCordFromExternal(bytes, [owner = std::move(values)] {});
}

absl::Cord ChannelTable(const std::vector<float>& values, int64_t inner, int64_t unrolled) {
  if (unrolled == 0 || values.empty()) return ToCord(values);
  std::vector<float> table(unrolled);
  for (int64_t i = 0; i < unrolled; ++i) table[i] = values[i / inner % values.size()];
  return ToCord(std::move(table));
}

template <class C>
bool NeedsTables(const C& c) {
  if constexpr (requires { c.x; }) return c.x == DType::kHiFloat8 || c.y == DType::kHiFloat8;
  return false;
}

template <class C>
HostArrays LayOut(const C& c) {
  HostArrays residents;
  if constexpr (requires { c.channels; }) {
    const int64_t unrolled = UnrolledScales(c);
    residents = {ChannelTable(c.channels.scales, c.channels.inner, unrolled),
                 ChannelTable(c.channels.zero_points, c.channels.inner, unrolled)};
  } else if constexpr (std::same_as<C, PackScales>) {
    return {ToCord(c.scales), ToCord(c.offsets)};
  } else if constexpr (std::same_as<C, BlockQuantize>) {
    residents = {ToCord(c.smooth_scales)};
  } else if constexpr (std::same_as<C, FlatQuant>) {
    const FlatTiling tiling = TilingOf(c);
    residents = {ToCord(PackLeft(c, tiling)), ToCord(PackRight(c, tiling))};
  }
  if (NeedsTables(c)) residents[kTablesResident] = Borrow(&Tables(), sizeof(HiFloat8Tables));
  return residents;
}

HostArrays LayOut(const QuantMatmul& c) {
  const auto bytes = [](const std::optional<Tensor>& tensor) {
    return tensor ? tensor->bytes : absl::Cord();
  };
  return {c.x2.bytes, bytes(c.scale), bytes(c.offset), bytes(c.pertoken_scale), bytes(c.bias)};
}

// As LayOut, with kernels.
class LayOutOnGpu {
 public:
  LayOutOnGpu(absl::Span<const StreamOperands::Resident> given,
              absl::FunctionRef<uint8_t*(int64_t)> allocate, cudaStream_t stream,
              DeviceArrays& residents)
      : given_(given), allocate_(allocate), stream_(stream), residents_(residents) {}

  template <class C>
  cudaError_t operator()(const C& c) const {
    if (NeedsTables(c)) {
      residents_[kTablesResident] = allocate_(sizeof(HiFloat8Tables));
      QUANTD_CUDA_TRY(FillHiFloat8Tables(
          reinterpret_cast<HiFloat8Tables*>(residents_[kTablesResident]), stream_));
    }
    for (size_t i = 0; i < std::min<size_t>(given_.size(), kTablesResident); ++i) {
      if (given_[i].elements > 0) QUANTD_CUDA_TRY(Make(c, i));
    }
    return cudaSuccess;
  }

  cudaError_t operator()(const QuantMatmul& c) const {
    for (size_t i = 0; i < given_.size(); ++i) residents_[i] = ArrayOf(i).data;
    const int64_t bytes = DecodedWeightBytes(c, residents_);
    return bytes == 0 ? cudaSuccess : DecodeWeight(c, allocate_(bytes), residents_, stream_);
  }

 private:
  template <class C>
  cudaError_t Make(const C& c, size_t i) const {
    Repetition repetition = {.count = given_[i].elements, .size = given_[i].elements};
    if constexpr (requires { c.channels; }) {
      if (const int64_t unrolled = UnrolledScales(c); unrolled > 0)
        repetition = {unrolled, c.channels.inner, given_[i].elements};
    }
    if constexpr (std::same_as<C, PackScales>) repetition.count = c.elements;
    if constexpr (std::same_as<C, Quantize>) repetition.squares = c.squared && i == 0;

    const Array values = ArrayOf(i);
    if (values.dtype == DType::kFloat32 && repetition.count == repetition.size &&
        !repetition.squares && reinterpret_cast<uintptr_t>(values.data) % kArrayAlignment == 0) {
      residents_[i] = values.data;
      return cudaSuccess;
    }
    residents_[i] = allocate_(BytesOf(DType::kFloat32, repetition.count));
    return RepeatGeneral(values, repetition, reinterpret_cast<float*>(residents_[i]), stream_);
  }

  cudaError_t Make(const FlatQuant& c, size_t i) const {
    const Packing packing =
        i == 0 ? Packing::OfLeft(c, TilingOf(c)) : Packing::OfRight(c, TilingOf(c));
    residents_[i] = allocate_(int64_t{sizeof(Fragment)} * packing.fragments());
    return PackGeneral(ArrayOf(i), packing, reinterpret_cast<Fragment*>(residents_[i]), stream_);
  }

  Array ArrayOf(size_t i) const { return {const_cast<void*>(given_[i].data), given_[i].dtype}; }

  absl::Span<const StreamOperands::Resident> given_;
  absl::FunctionRef<uint8_t*(int64_t)> allocate_;
  cudaStream_t stream_;
  DeviceArrays& residents_;
};

}  // namespace

cudaError_t EnqueueResidents(const Computation& computation,
                             absl::Span<const StreamOperands::Resident> given,
                             absl::FunctionRef<uint8_t*(int64_t bytes)> allocate,
                             cudaStream_t stream, DeviceArrays& residents) {
  return Computations::Visit(computation, LayOutOnGpu(given, allocate, stream, residents));
}

HostArrays ResidentsOf(const Computation& computation) {
  return Computations::Visit(computation, [](const auto& c) { return LayOut(c); });
}

}  // namespace quantd::cuda
