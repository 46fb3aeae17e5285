#include "io/convert.h"

#include <cmath>
#include <cstring>
#include <utility>

#include "base/errors.h"

namespace quantd {
namespace {

template <class In, class Out, class Function>
ByteSource MapValues(ByteSource source, Function function) {
  return MapUnits(std::move(source), sizeof(In), sizeof(Out),
                  [function](const uint8_t* in, int64_t, int64_t count, uint8_t* out) {
                    for (int64_t i = 0; i < count; ++i) {
                      In value;
                      std::memcpy(&value, in + i * sizeof(In), sizeof(In));
                      const Out result = function(value);
                      std::memcpy(out + i * sizeof(Out), &result, sizeof(Out));
                    }
                    return absl::OkStatus();
                  });
}

bool IsSigned(DType dtype) { return InfoOf(dtype).kind == NumberKind::kSigned; }

}  // namespace

ByteSource SwapBytes(ByteSource source, int word_size) {
  switch (word_size) {
    case 2:
      return MapValues<uint16_t, uint16_t>(std::move(source),
                                           [](uint16_t x) { return __builtin_bswap16(x); });
    case 4:
      return MapValues<uint32_t, uint32_t>(std::move(source),
                                           [](uint32_t x) { return __builtin_bswap32(x); });
    default:
      return MapValues<uint64_t, uint64_t>(std::move(source),
                                           [](uint64_t x) { return __builtin_bswap64(x); });
  }
}

ByteSource PackNibbles(ByteSource source, DType dtype) {
  const auto pack = [dtype](const uint8_t* in, int64_t first, int64_t count, uint8_t* out) {
    // A negative integer may have its sign extended.
    const int lowest_extended = IsSigned(dtype) ? 0xF8 : 0x100;
    for (int64_t i = 0; i < 2 * count; ++i) {
      if (in[i] <= 0xF || in[i] >= lowest_extended) continue;
      return Invalid(
          "element %d is the byte 0x%02X, which is no %s code; name the array's own type",
          2 * first + i, in[i], NameOf(dtype));
    }
    for (int64_t i = 0; i < count; ++i) out[i] = (in[2 * i] & 0xF) | in[2 * i + 1] << 4;
    return absl::OkStatus();
  };
  return MapUnits(std::move(source), 2, 1, pack);
}

ByteSource NarrowFloats(ByteSource source) {
  const auto narrow = [](const uint8_t* in, int64_t first, int64_t count, uint8_t* out) {
    for (int64_t i = 0; i < count; ++i) {
      double wide = 0;
      std::memcpy(&wide, in + i * sizeof(wide), sizeof(wide));
      const auto value = static_cast<float>(wide);
      if (std::isinf(value) && !std::isinf(wide)) {
        return Invalid("element %d is %g, which does not fit float32; scale the values down",
                       first + i, wide);
      }
      std::memcpy(out + i * sizeof(value), &value, sizeof(value));
    }
    return absl::OkStatus();
  };
  return MapUnits(std::move(source), sizeof(double), sizeof(float), narrow);
}

bool Holds(DType dtype, bool negative, uint64_t magnitude) {
  const uint64_t largest = UINT64_MAX >> (64 - BitsOf(dtype) + (IsSigned(dtype) ? 1 : 0));
  if (!negative || magnitude == 0) return magnitude <= largest;
  return IsSigned(dtype) && magnitude - 1 <= largest;
}

ByteSource ConvertIntegers(ByteSource source, DType from, DType to) {
  const int in_size = BitsOf(from) / 8;
  const int out_size = BitsOf(to) / 8;
  const auto convert = [=](const uint8_t* in, int64_t first, int64_t count, uint8_t* out) {
    for (int64_t i = 0; i < count; ++i, in += in_size, out += out_size) {
      const bool negative = IsSigned(from) && in[in_size - 1] >= 0x80;
      uint64_t value = negative ? UINT64_MAX : 0;
      std::memcpy(&value, in, in_size);
      const uint64_t magnitude = negative ? -value : value;
      if (!Holds(to, negative, magnitude)) {
        return Invalid(
            "element %d is %s%d, which does not fit %s; keep the values within its range",
            first + i, negative ? "-" : "", magnitude, NameOf(to));
      }
      std::memcpy(out, &value, out_size);
    }
    return absl::OkStatus();
  };
  return MapUnits(std::move(source), in_size, out_size, convert);
}

}  // namespace quantd
