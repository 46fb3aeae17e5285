#include "tests/reference/quant_matmul.h"

#include <bit>

#include "tests/reference/operators.h"
#include "tests/reference/tensors.h"

namespace quantd::reference {
namespace {

// The values that are multiplied, and the scales that are left for afterwards.
struct Factor {
  std::vector<float> values;
  std::vector<float> scales = {1};
};

Factor FactorOf(const Tensor& codes, const std::optional<Tensor>& scales, bool depth_is_last,
                int64_t group, int64_t group_k) {
  if (!scales) return {FloatsOf(codes)};
  const auto& [dtype, shape] = scales->spec;
  const int64_t breadth = codes.spec.shape.end()[depth_is_last ? -2 : -1];
  const bool has_blocks = group > 0 && group_k > 0 && NumElements(shape) != 1;
  // Blocks that are whole tokens or channels count as those.
  const auto has_lines = [&] {
    return shape.end()[depth_is_last ? -1 : -2] == 1 &&
           shape.end()[depth_is_last ? -2 : -1] == breadth;
  };
  DequantizeOptions options;
  if (dtype == DType::kFloat8E8M0) {
    options.mx = {.axis = depth_is_last ? -1 : -2, .size = group_k > 0 ? group_k : 32};
  } else if (has_blocks && !has_lines()) {
    options.block = depth_is_last ? BlockSize{group, group_k} : BlockSize{group_k, group};
  } else if (dtype == DType::kInt64) {
    Factor packed = {FloatsOf(codes), {}};
    for (const Code word : CodesOf(*scales))
      packed.scales.push_back(std::bit_cast<float>(static_cast<uint32_t>(word / 0x2000 * 0x2000)));
    return packed;
  } else {
    return {FloatsOf(codes), FloatsOf(*scales)};
  }
  return {FloatsOf(Dequantize(codes, *scales, std::nullopt, options))};
}

std::vector<float> OffsetsOf(const MatmulArguments& a, bool is_packed) {
  if (a.offset) return FloatsOf(*a.offset);
  std::vector<float> offsets;
  if (!is_packed || a.dtype != DType::kInt8) return offsets;
  for (const Code word : CodesOf(*a.scale)) {
    const auto field = static_cast<float>((word >> 37) % 512);
    offsets.push_back(field < 256 ? field : field - 512);
  }
  return offsets;
}

}  // namespace

Tensor QuantMatmul(const MatmulArguments& a) {
  const Factor x1 = FactorOf(a.x1, a.pertoken_scale, true, a.group_m, a.group_k);
  const Factor x2 = FactorOf(a.x2, a.scale, a.transpose_x2, a.group_n, a.group_k);
  const int64_t m = a.x1.spec.shape.end()[-2];
  const int64_t k = a.x1.spec.shape.back();
  const int64_t n = a.x2.spec.shape.end()[a.transpose_x2 ? -2 : -1];
  TensorSpec spec = {a.dtype, a.x1.spec.shape};
  spec.shape.back() = n;

  const bool is_packed = a.scale && a.scale->spec.dtype == DType::kInt64;
  const bool has_integer_bias = a.bias && a.bias->spec.dtype == DType::kInt32;
  const std::vector<float> offsets = OffsetsOf(a, is_packed);
  std::vector<double> biases;
  for (const Code code : a.bias ? CodesOf(*a.bias) : std::vector<Code>())
    biases.push_back(static_cast<double>(Decode(a.bias->spec.dtype, code)));

  std::vector<Code> codes;
  for (int64_t i = 0; i < spec.num_elements(); ++i) {
    const int64_t row = i / n;
    const int64_t column = i % n;
    const int64_t weight = a.x2.spec.rank() > 2 ? row / m * k * n : 0;
    double sum = 0;
    for (int64_t j = 0; j < k; ++j) {
      sum += double{x1.values[row * k + j]} *
             x2.values[weight + (a.transpose_x2 ? column * k + j : j * n + column)];
    }
    const double bias = a.bias ? biases[(row / m * n + column) % biases.size()] : 0;
    if (has_integer_bias) sum += bias;
    auto value = static_cast<float>(sum);
    if (a.bias && !has_integer_bias && is_packed) value += static_cast<float>(bias);
    value *= x2.scales[column % x2.scales.size()];
    value *= x1.scales[row % x1.scales.size()];
    if (a.bias && !has_integer_bias && !is_packed) value += static_cast<float>(bias);
    if (!offsets.empty()) value += offsets[column % offsets.size()];
    codes.push_back(IsFloatInput(a.dtype)
                        ? CastValue(value, a.dtype)
                        : Encode(a.dtype, a.dtype == DType::kInt32 ? sum : value));
  }
  return FromCodes(spec, codes);
}

}  // namespace quantd::reference
