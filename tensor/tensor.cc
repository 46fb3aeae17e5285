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
      values[i] = scalar::Decode(format, scalar::CodeAt<Format::kBits>(bytes, i));
    }
  });
  return values;
}

}  // namespace quantd
