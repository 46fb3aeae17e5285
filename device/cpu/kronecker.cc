#include "device/cpu/kronecker.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <vector>

namespace quantd::cpu {
namespace {

constexpr int64_t kCell = 4;

// Room for a matrix, and zeroed room for what the products read and write past it.
Buffer MatrixBuffer(int64_t rows, int64_t columns) {
  Buffer buffer =
      Buffer::Allocate(kCell * ((rows + kMatmulRowMultiple) * columns + kMatmulSpareCells));
  const int64_t used = kCell * rows * columns;
  std::memset(buffer.data() + used, 0, buffer.size() - used);
  return buffer;
}

Buffer SquareBuffer(const std::vector<float>& values, int64_t size) {
  Buffer buffer = MatrixBuffer(size, size);
  std::copy(values.begin(), values.end(), reinterpret_cast<float*>(buffer.data()));
  return buffer;
}

float* FloatsOf(const Buffer& buffer) { return reinterpret_cast<float*>(buffer.data()); }

// An exponent e <= 0 such that each of the bfloat16 `values` is a multiple of 2^e.
int FinestStep(const std::vector<float>& values) {
  // In 16 bits, which every processor has a vector minimum for.
  const auto code_of = [](float value) { return std::bit_cast<uint32_t>(value) >> 16; };
  auto least = static_cast<int16_t>(code_of(1.0F) - 1);
  // Subtracting one turns a zero into the greatest magnitude.
  for (const float value : values)
    least = std::min(least, static_cast<int16_t>((code_of(value) - 1) & INT16_MAX));
  return std::ilogb(std::bit_cast<float>((least + 1) << 16)) - 7;
}

}  // namespace

KroneckerTransform::KroneckerTransform(const FlatQuant& flat_quant)
    : rows_(flat_quant.rows),
      columns_(flat_quant.columns),
      has_right_(!flat_quant.right.empty()),
      widen_(Pipeline::Casting(flat_quant.x, DType::kFloat32)),
      round_(Pipeline::RoundingTo(flat_quant.x)),
      left_(reinterpret_cast<const uint8_t*>(flat_quant.left.data())),
      right_(SquareBuffer(flat_quant.right, columns_)),
      paired_(Pair(flat_quant)) {}

std::optional<KroneckerTransform::Paired> KroneckerTransform::Pair(
    const FlatQuant& flat_quant) const {
  const std::optional<BFloat16Matmul> matmul = FindBFloat16Matmul();
  if (!matmul || flat_quant.x != DType::kBFloat16) return std::nullopt;
  // Every partial sum is a multiple of the product of the three operands' finest steps. While that
  // is a normal float, flushing subnormals changes nothing.
  const int matrix_steps = FinestStep(flat_quant.left) + FinestStep(flat_quant.right);
  if (matrix_steps < -126) return std::nullopt;

  const int64_t rows = flat_quant.rows;
  const int64_t columns = flat_quant.columns;
  Paired paired = {*matmul, MatrixBuffer(rows, CeilDiv(rows, 2)),
                   MatrixBuffer(columns / 2, columns), std::ldexp(1.0F, -126 - matrix_steps + 7)};
  const Pipeline narrow = Pipeline::Casting(DType::kFloat32, DType::kBFloat16);
  // An odd row is paired with a zero.
  std::memset(paired.left.data(), 0, paired.left.size());
  for (int64_t row = 0; row < rows; ++row) {
    narrow.Run(&flat_quant.left[row * rows], rows,
               paired.left.data() + kCell * row * CeilDiv(rows, 2));
  }
  if (has_right_) matmul->pair_rows(FloatsOf(right_), columns, columns, paired.right.data());
  return paired;
}

KroneckerTransform::Scratch KroneckerTransform::MakeScratch() const {
  return {MatrixBuffer(rows_, columns_), MatrixBuffer(rows_, columns_)};
}

const uint8_t* KroneckerTransform::Apply(const uint8_t* x, Scratch& scratch) const {
  if (TryPaired(x, scratch)) return scratch.second.data();
  const int64_t count = rows_ * columns_;
  float* first = FloatsOf(scratch.first);
  float* second = FloatsOf(scratch.second);
  widen_.Run(x, count, first);
  if (has_right_) {
    matmul_(
        {scratch.first.data(), right_.data(), rows_, columns_, columns_, second, x + 2 * count});
    round_.Run(second, count, first);
  }
  matmul_({left_, scratch.first.data(), rows_, rows_, columns_, second});
  return scratch.second.data();
}

bool KroneckerTransform::TryPaired(const uint8_t* x, Scratch& scratch) const {
  if (!paired_) return false;
  const BFloat16Matmul& matmul = paired_->matmul;
  const int64_t count = rows_ * columns_;
  uint8_t* first = scratch.first.data();
  float* second = FloatsOf(scratch.second);
  if (!matmul.none_below(x, count, paired_->least_input)) return false;
  if (has_right_) {
    matmul.multiply(
        {x, paired_->right.data(), rows_, columns_ / 2, columns_, second, x + 2 * count});
  } else {
    widen_.Run(x, count, second);
  }
  matmul.pair_rows(second, rows_, columns_, first);
  matmul.multiply({paired_->left.data(), first, rows_, CeilDiv(rows_, 2), columns_, second});
  return true;
}

}  // namespace quantd::cpu
