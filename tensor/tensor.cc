#include "tensor/tensor.h"

#include "tensor/buffer.h"
#include "tensor/scalar_codec.h"

namespace quantd {

std::vector<float> ToFloats(const Tensor& tensor) {
  std::vector<float> values(tensor.spec.num_elements());
  const Buffer codes = Buffer::Allocate(tensor.spec.num_bytes());
  CopyTo(tensor.bytes, codes.data());
  WithFormat(DecodableFormats{}, tensor.spec.dtype, [&]<class Format>(Format format) {
    const uint8_t* bytes = codes.data();
    for (size_t i = 0; i < values.size(); ++i) {
      // The compiler does not vectorize CodeAt's copy into part of a word.
      const uint32_t code = Format::kBits == 16 ? bytes[2 * i] | bytes[2 * i + 1] << 8
                                                : scalar::CodeAt<Format::kBits>(bytes, i);
      values[i] = scalar::Decode(format, code);
    }
  });
  return values;
}

std::vector<int64_t> ToIntegers(const Tensor& tensor) {
  const auto read = [&]<class Integer>(Integer) {
    std::vector<Integer> values(tensor.spec.num_elements());
    CopyTo(tensor.bytes, values.data());
    return std::vector<int64_t>(values.begin(), values.end());
  };
  return tensor.spec.dtype == DType::kInt32 ? read(int32_t{}) : read(int64_t{});
}

}  // namespace quantd
