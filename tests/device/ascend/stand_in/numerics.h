// The arithmetic of Huawei's kernels, as their sources show it: the reference, except where they
// differ from it. That includes differences beyond near ties, which the device must steer clear of.
#pragma once

#include <optional>
#include <vector>

#include "tensor/tensor.h"
#include "tests/device/ascend/stand_in/machine.h"
#include "tests/reference/operators.h"
#include "tests/reference/quant_matmul.h"

namespace quantd::stand_in::numerics {

// What saturation mode does to a cast between floats: no infinity, and 0 for NaN.
Tensor Narrow(const Tensor& x, DType to, bool saturates);
Tensor Cast(const Tensor& x, DType to, Family family, bool saturates);

struct MxMode {
  bool down = false;  // Blocks run down the columns.
  int64_t block = 32;
  float limit = 0;  // 0 is the OCP rule.
  float least_amax = 0;
  reference::RoundMode rounding = reference::RoundMode::kNearest;
};

// Each of these returns y and scale. A line is a whole row or a whole column.
std::vector<Tensor> QuantizeLines(const Tensor& x, const std::optional<Tensor>& smooth_scales,
                                  reference::BlockSize line, DType to, float limit, Family family);
std::vector<Tensor> QuantizeBlocks(const Tensor& x, reference::BlockSize block, DType to,
                                   float min_scale, Family family, int release);
std::vector<Tensor> QuantizeMx(const Tensor& x, DType to, const MxMode& mode);
std::vector<Tensor> FlatQuantInt4(const Tensor& u, float clip_ratio);

// Returns y, scale and offset.
std::vector<Tensor> QuantizeRanges(const Tensor& x, reference::BlockSize line, DType to,
                                   Family family);

Tensor QuantMatmul(reference::MatmulArguments arguments, Family family);

}  // namespace quantd::stand_in::numerics
