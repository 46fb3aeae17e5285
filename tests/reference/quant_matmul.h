#pragma once

#include <optional>
#include <vector>

#include "tensor/tensor.h"

namespace quantd::reference {

struct MatmulArguments {
  Tensor x1;
  Tensor x2;
  std::optional<Tensor> scale;
  std::optional<Tensor> offset;
  std::optional<Tensor> pertoken_scale;
  std::optional<Tensor> bias;
  DType dtype = DType::kFloat32;
  bool transpose_x2 = false;
  // Unlike the operator, this needs the size of every block but MX's.
  int64_t group_m = 0;
  int64_t group_n = 0;
  int64_t group_k = 0;
};

// Each sum is taken in float64, and then rounded to float32.
Tensor QuantMatmul(const MatmulArguments& arguments);

}  // namespace quantd::reference
