#include "client/cli/checkpoint/bytes.h"

#include <algorithm>
#include <cstring>

#include "tensor/buffer.h"

namespace quantd::cli {
namespace {

// A value is not finite if every bit of its exponent is set.
template <class Word>
std::optional<int64_t> FindFullExponent(absl::Cord cord, Word exponent) {
  const absl::string_view bytes = cord.Flatten();
  const size_t count = bytes.size() / sizeof(Word);
  const auto exponent_at = [&](size_t i) -> Word {
    Word word;
    std::memcpy(&word, bytes.data() + i * sizeof(Word), sizeof(Word));
    return word & exponent;
  };
  // A loop without an exit is vectorized.
  Word found = 0;
  for (size_t i = 0; i < count; ++i) found |= exponent_at(i) == exponent ? 1 : 0;
  if (found == 0) return std::nullopt;
  size_t first = 0;
  while (exponent_at(first) != exponent) ++first;
  return first;
}

}  // namespace

std::optional<int64_t> FindNonFinite(const Tensor& tensor) {
  switch (tensor.spec.dtype) {
    case DType::kFloat8E8M0:
      return FindFullExponent<uint8_t>(tensor.bytes, 0xFF);
    case DType::kFloat16:
      return FindFullExponent<uint16_t>(tensor.bytes, 0x7C00);
    case DType::kBFloat16:
      return FindFullExponent<uint16_t>(tensor.bytes, 0x7F80);
    case DType::kFloat32:
      return FindFullExponent<uint32_t>(tensor.bytes, 0x7F80'0000);
    default:
      return std::nullopt;
  }
}

absl::Cord FlipNibbleSigns(const absl::Cord& bytes) {
  const Buffer flipped = Buffer::Allocate(bytes.size());
  uint8_t* next = flipped.data();
  for (const absl::string_view piece : bytes.Chunks()) {
    next = std::transform(piece.begin(), piece.end(), next, [](char c) { return c ^ 0x88; });
  }
  return flipped.Share();
}

absl::Cord ResizeRows(const absl::Cord& bytes, int64_t from, int64_t to) {
  if (from == to) return bytes;
  const std::string source(bytes);
  const int64_t rows = source.size() / from;
  std::string resized(rows * to, '\0');
  for (int64_t row = 0; row < rows; ++row) {
    source.copy(resized.data() + row * to, std::min(from, to), row * from);
  }
  return absl::Cord(std::move(resized));
}

}  // namespace quantd::cli
