#include "tests/reference/calibration.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "tests/reference/tensors.h"

namespace quantd::reference {
namespace {

double Dot(const Matrix& a, const Matrix& b) {
  return std::inner_product(a.values.begin(), a.values.end(), b.values.begin(), 0.0);
}

// By Gauss and Jordan. A positive definite matrix needs no exchange of rows.
Matrix DampedInverse(Matrix m, double damping) {
  Matrix inverse = Matrix::Identity(m.rows);
  m = m + damping * Dot(m, inverse) / static_cast<double>(m.rows) * inverse;
  for (int64_t pivot = 0; pivot < m.rows; ++pivot) {
    for (int64_t row = 0; row < m.rows; ++row) {
      const double share = (m[row, pivot] - (row == pivot ? 1 : 0)) / m[pivot, pivot];
      for (int64_t column = 0; column < m.rows; ++column) {
        m[row, column] -= share * m[pivot, column];
        inverse[row, column] -= share * inverse[pivot, column];
      }
    }
  }
  return inverse;
}

}  // namespace

Matrix::Matrix(const Tensor& tensor)
    : rows(NumElements(Shape(tensor.spec.shape.begin(), tensor.spec.shape.end() - 1))),
      columns(tensor.spec.shape.back()),
      values(std::from_range, FloatsOf(tensor)) {}

Matrix Matrix::Identity(int64_t size) {
  Matrix identity(size, size);
  for (int64_t i = 0; i < size; ++i) identity[i, i] = 1;
  return identity;
}

Tensor Matrix::As(DType dtype) const {
  return FromFloats({dtype, {rows, columns}}, {values.begin(), values.end()});
}

Matrix Matrix::Transposed() const {
  Matrix result(/*height=*/columns, /*width=*/rows);
  for (int64_t i = 0; i < rows; ++i) {
    for (int64_t j = 0; j < columns; ++j) result[j, i] = (*this)[i, j];
  }
  return result;
}

Matrix Matrix::Magnitudes() const {
  Matrix result = *this;
  for (double& value : result.values) value = std::abs(value);
  return result;
}

Matrix operator+(Matrix a, const Matrix& b) {
  std::ranges::transform(a.values, b.values, a.values.begin(), std::plus());
  return a;
}

Matrix operator-(Matrix a, const Matrix& b) { return std::move(a) + -1 * b; }

Matrix operator*(double factor, Matrix m) {
  for (double& value : m.values) value *= factor;
  return m;
}

Matrix operator*(const Matrix& a, const Matrix& b) {
  Matrix product(a.rows, b.columns);
  for (int64_t i = 0; i < a.rows; ++i) {
    for (int64_t k = 0; k < a.columns; ++k) {
      for (int64_t j = 0; j < b.columns; ++j) product[i, j] += a[i, k] * b[k, j];
    }
  }
  return product;
}

Matrix Cross(const Matrix& x, const Matrix& wanted) { return wanted.Transposed() * x; }

double Loss(const Matrix& error, const Matrix& gram) { return Dot(error * gram, error); }

double Loss(const Matrix& error, const Matrix& gram, const Matrix& output_gram) {
  return Dot(output_gram * error * gram, error);
}

Matrix Regress(const Matrix& weights, const Matrix& gram, const Matrix& cross, double damping) {
  return weights + (cross - weights * gram) * DampedInverse(gram, damping);
}

Matrix Gptq(Matrix weights, const Matrix& gram, double damping, int64_t group_size,
            const Rounding& round) {
  std::vector<int64_t> left(gram.rows);
  std::ranges::iota(left, 0);
  std::vector<double> peaks(gram.rows);
  for (const int64_t i : left) peaks[i / group_size] = std::max(peaks[i / group_size], gram[i, i]);
  std::ranges::stable_sort(left, {},
                           [&](int64_t i) { return std::pair(peaks[i / group_size], gram[i, i]); });
  // Always that of the columns that are left.
  Matrix inverse = DampedInverse(gram, damping);
  while (!left.empty()) {
    const int64_t done = left.back();
    left.pop_back();
    for (int64_t row = 0; row < weights.rows; ++row) {
      const double value = round(row, done, weights[row, done]);
      const double error = (std::exchange(weights[row, done], value) - value) / inverse[done, done];
      for (const int64_t column : left) weights[row, column] -= error * inverse[done, column];
    }
    for (const int64_t i : left) {
      const double share = inverse[i, done] / inverse[done, done];
      for (const int64_t j : left) inverse[i, j] -= share * inverse[done, j];
    }
  }
  return weights;
}

}  // namespace quantd::reference
