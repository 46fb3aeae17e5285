#include "device/cuda/residents.h"

#include <utility>
#include <vector>

#include "device/cuda/kernels.h"
#include "device/cuda/routing.h"
#include "tensor/buffer.h"

namespace quantd::cuda {
namespace {

const HiFloat8Tables& Tables() {
  static const HiFloat8Tables tables = [] {
    HiFloat8Tables made;
    for (uint32_t key = 0; key < made.codes.size(); ++key) {
      const float value = scalar::AsFloats(key << (32 - HiFloat8Tables::kKeyBits));
      made.codes[key] = scalar::Encode(HiFloat8{}, value);
    }
    for (uint32_t code = 0; code < made.values.size(); ++code) {
      made.values[code] = scalar::Cast<false>(BFloat16{}, scalar::Decode(HiFloat8{}, code));
    }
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
  if constexpr (requires { c.x; }) {
    if (c.x == DType::kHiFloat8 || c.y == DType::kHiFloat8) {
      residents[kTablesResident] = Borrow(&Tables(), sizeof(HiFloat8Tables));
    }
  }
  return residents;
}

}  // namespace

HostArrays ResidentsOf(const Computation& computation) {
  return Computations::Visit(computation, [](const auto& c) { return LayOut(c); });
}

}  // namespace quantd::cuda
