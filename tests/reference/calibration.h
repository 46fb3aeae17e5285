// The mathematics of calibration in float64, by the textbook: no panels, no factorization and no
// search.
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "tensor/tensor.h"

namespace quantd::reference {

struct Matrix {
  Matrix(int64_t height, int64_t width) : rows(height), columns(width), values(height * width) {}
  // The last dimension gives the columns.
  explicit Matrix(const Tensor& tensor);
  static Matrix Identity(int64_t size);

  double& operator[](int64_t row, int64_t column) { return values[row * columns + column]; }
  double operator[](int64_t row, int64_t column) const { return values[row * columns + column]; }

  Tensor As(DType dtype) const;
  Matrix Transposed() const;
  Matrix Magnitudes() const;

  int64_t rows;
  int64_t columns;
  std::vector<double> values;
};

Matrix operator+(Matrix a, const Matrix& b);
Matrix operator-(Matrix a, const Matrix& b);
Matrix operator*(double factor, Matrix m);
Matrix operator*(const Matrix& a, const Matrix& b);

// wantedᵀ x, which for wanted = x is the Gram matrix.
Matrix Cross(const Matrix& x, const Matrix& wanted);

// The squared error in a layer's outputs, tr(E H Eᵀ), for the error E in its weights. With F, the
// Gram matrix of the gradients at those outputs, it is tr(F E H Eᵀ).
double Loss(const Matrix& error, const Matrix& gram);
double Loss(const Matrix& error, const Matrix& gram, const Matrix& output_gram);

// In both of these, `damping` times the mean of gram's diagonal is added to that diagonal.

// The weights that best give the outputs behind `cross`, while they stay near `weights`.
Matrix Regress(const Matrix& weights, const Matrix& gram, const Matrix& cross, double damping);

// Gives the nearest value that the weight at a place can take.
using Rounding = std::function<double(int64_t row, int64_t column, double value)>;

// GPTQ (https://arxiv.org/abs/2210.17323): rounds the columns by falling diagonal of gram, and
// moves those that are left to make up for each error. Each group of columns stays together, and
// goes by its largest diagonal. Returns the rounded values.
Matrix Gptq(Matrix weights, const Matrix& gram, double damping, int64_t group_size,
            const Rounding& round);

}  // namespace quantd::reference
