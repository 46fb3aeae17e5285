// Tensors taken apart into elements, and put together from them.
#pragma once

#include <cstdint>
#include <vector>

#include "tensor/tensor.h"
#include "tests/reference/numbers.h"

namespace quantd::reference {

// One code for each element, also where two share a byte.
std::vector<Code> CodesOf(const Tensor& tensor);
Tensor FromCodes(const TensorSpec& spec, const std::vector<Code>& codes);

// The elements, rounded to float32.
std::vector<float> FloatsOf(const Tensor& tensor);
// Casts each value to the spec's dtype.
Tensor FromFloats(const TensorSpec& spec, const std::vector<float>& values);

// The same bytes as another dtype. The last dimension takes up the difference in width.
Tensor Reinterpret(const Tensor& tensor, DType dtype);

// A logical [E, K, N] tensor in FRACTAL_NZ storage, [E, N / width, K / 16, 16, width], and back.
Tensor ToNz(const Tensor& logical, int64_t width);
Tensor FromNz(const Tensor& stored);

}  // namespace quantd::reference
