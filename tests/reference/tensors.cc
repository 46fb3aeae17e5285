#include "tests/reference/tensors.h"

#include <string>
#include <utility>

namespace quantd::reference {
namespace {

// Where the element with this row-major index is stored.
int64_t NzIndex(const Shape& logical, int64_t width, int64_t index) {
  const int64_t rows = logical[1];
  const int64_t columns = logical[2];
  const int64_t e = index / columns / rows;
  const int64_t k = index / columns % rows;
  const int64_t n = index % columns;
  return ((e * (columns / width) + n / width) * rows + k) * width + n % width;
}

}  // namespace

std::vector<Code> CodesOf(const Tensor& tensor) {
  const std::string bytes(tensor.bytes);
  const int bits = BitsOf(tensor.spec.dtype);
  std::vector<Code> codes(tensor.spec.num_elements());
  size_t nibble = 0;
  for (Code& code : codes) {
    for (int shift = 0; shift < bits; shift += 4, ++nibble) {
      const Code byte = static_cast<uint8_t>(bytes.at(nibble / 2));
      code |= (nibble % 2 == 0 ? byte % 16 : byte / 16) << shift;
    }
  }
  return codes;
}

Tensor FromCodes(const TensorSpec& spec, const std::vector<Code>& codes) {
  std::string bytes(spec.num_bytes(), '\0');
  const int bits = BitsOf(spec.dtype);
  size_t nibble = 0;
  for (const Code code : codes) {
    for (int shift = 0; shift < bits; shift += 4, ++nibble) {
      char& byte = bytes.at(nibble / 2);
      byte = static_cast<char>(byte | (code >> shift) % 16 << (nibble % 2 * 4));
    }
  }
  return {spec, absl::Cord(std::move(bytes))};
}

std::vector<float> FloatsOf(const Tensor& tensor) {
  std::vector<float> values;
  for (const Code code : CodesOf(tensor)) {
    values.push_back(static_cast<float>(Decode(tensor.spec.dtype, code)));
  }
  return values;
}

Tensor FromFloats(const TensorSpec& spec, const std::vector<float>& values) {
  std::vector<Code> codes;
  codes.reserve(values.size());
  for (const float value : values) codes.push_back(CastValue(value, spec.dtype));
  return FromCodes(spec, codes);
}

Tensor Reinterpret(const Tensor& tensor, DType dtype) {
  Shape shape = tensor.spec.shape;
  if (!shape.empty()) shape.back() = shape.back() * BitsOf(tensor.spec.dtype) / BitsOf(dtype);
  return {{dtype, shape}, tensor.bytes};
}

Tensor ToNz(const Tensor& logical, int64_t width) {
  const Shape& shape = logical.spec.shape;
  const std::vector<Code> codes = CodesOf(logical);
  std::vector<Code> stored(codes.size());
  for (int64_t i = 0; i < std::ssize(codes); ++i) stored[NzIndex(shape, width, i)] = codes[i];
  return FromCodes({logical.spec.dtype, {shape[0], shape[2] / width, shape[1] / 16, 16, width}},
                   stored);
}

Tensor FromNz(const Tensor& stored) {
  const Shape& tiles = stored.spec.shape;
  const Shape shape = {tiles[0], tiles[2] * 16, tiles[1] * tiles[4]};
  const std::vector<Code> codes = CodesOf(stored);
  std::vector<Code> logical(codes.size());
  for (int64_t i = 0; i < std::ssize(codes); ++i) logical[i] = codes[NzIndex(shape, tiles[4], i)];
  return FromCodes({stored.spec.dtype, shape}, logical);
}

}  // namespace quantd::reference
