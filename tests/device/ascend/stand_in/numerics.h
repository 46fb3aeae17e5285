// The arithmetic of Huawei's kernels, as their sources show it: the reference, except where they
// differ from it. That includes differences beyond near ties, which the device must steer clear of.
#pragma once

#include <optional>
#include <vector>

#include "tensor/tensor.h"
#include "tests/device/ascend/stand_in/machine.h"
#include "tests/reference/operators.h"

namespace quantd::stand_in::numerics {

// What saturation mode does to a cast between floats: no infinity, and 0 for NaN.
Tensor Narrow(const Tensor& x, DType to, bool saturates);
Tensor Cast(const Tensor& x, DType to, Family family, bool saturates);

// Each of these returns y and scale.
std::vector<Tensor> QuantizeRows(const Tensor& x, const std::optional<Tensor>& smooth_scales,
                                 DType to, float limit, Family family);
std::vector<Tensor> QuantizeBlocks(const Tensor& x, reference::BlockSize block, DType to,
                                   Family family);
// A `limit` of 0 is the OCP rule.
std::vector<Tensor> QuantizeMx(const Tensor& x, DType to, float limit);
std::vector<Tensor> FlatQuantInt4(const Tensor& u, float clip_ratio);

}  // namespace quantd::stand_in::numerics
