// The solver's steps that no library has, as plain data for a device to run. Pointers are to that
// device's memory. Whatever a step does to one element is here, for the CPU and for CUDA threads.
#pragma once

#include <cstdint>
#include <cstring>

#include "tensor/dtype.h"
#include "tensor/formats.h"
#include "tensor/scalar_codec.h"

namespace quantd::solver {

using CodeFormats =
    FormatList<Int4, Int8, Float4E2M1, Float4E1M2, Float8E4M3, Float8E5M2, HiFloat8>;

// The most columns that are rounded together.
inline constexpr int kWidestPanel = 128;
// Tables of candidates are padded to a multiple of this, with copies of the first.
inline constexpr int kCandidatesAtOnce = 64;

// float32 values, row by row.
struct Matrix {
  QUANTD_SCALAR_FN float* Row(int64_t row) const { return data + row * stride; }
  Matrix Part(int64_t row, int64_t column, int64_t height, int64_t width) const {
    return {Row(row) + column, height, width, stride};
  }
  Matrix Rows(int64_t first, int64_t count) const { return Part(first, 0, count, columns); }
  Matrix Columns(int64_t first, int64_t count) const { return Part(0, first, rows, count); }

  float* data = nullptr;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t stride = 0;
};

// A matrix to read, of any float input dtype and any alignment. One of its steps is 1.
struct View {
  View() = default;
  View(const Matrix& m)  // NOLINT(google-explicit-constructor)
      : View(m.data, DType::kFloat32, m.rows, m.columns) {
    row_step = m.stride;
  }
  View(const void* start, DType type, int64_t height, int64_t width)
      : data(static_cast<const uint8_t*>(start)),
        dtype(type),
        rows(height),
        columns(width),
        row_step(width) {}

  View Transposed() const {
    View view(data, dtype, /*height=*/columns, /*width=*/rows);
    view.row_step = column_step;
    view.column_step = row_step;
    return view;
  }

  View Part(int64_t row, int64_t column, int64_t height, int64_t width) const {
    View view = *this;
    view.data += BytesOf(dtype, row * row_step + column * column_step);
    view.rows = height;
    view.columns = width;
    return view;
  }

  QUANTD_SCALAR_FN float At(int64_t row, int64_t column) const {
    const int64_t i = row * row_step + column * column_step;
    if (dtype == DType::kFloat32) return scalar::AsFloats(scalar::CodeAt<32>(data, i));
    const uint32_t code = scalar::CodeAt<16>(data, i);
    return dtype == DType::kBFloat16 ? scalar::Decode(BFloat16{}, code)
                                     : scalar::Decode(Float16{}, code);
  }

  const uint8_t* data = nullptr;
  DType dtype = DType::kFloat32;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t row_step = 0;
  int64_t column_step = 1;
};

// to = factor * from, with its rows and columns in another order.
struct Gather {
  QUANTD_SCALAR_FN void operator()(int64_t row, int64_t column) const {
    if (above_diagonal_only && column <= row) return;
    const float given = from.At(rows ? rows[row] : row, columns ? columns[column] : column);
    if (not_finite && scalar::MagnitudeBits(given) >= scalar::kInfinityBits) *not_finite = 1;
    float value = factor * given;
    if (row == column) value = value * diagonal_factor + diagonal_addend;
    if (adds) value += to.Row(row)[column];
    std::memcpy(to.Row(row) + column, &value, sizeof(value));
  }

  View from;
  Matrix to;
  // Where each comes from. Null leaves them in order.
  const int32_t* rows = nullptr;
  const int32_t* columns = nullptr;
  float factor = 1;
  float diagonal_factor = 1;
  float diagonal_addend = 0;
  bool adds = false;
  bool above_diagonal_only = false;
  int32_t* not_finite = nullptr;  // Is set if a NaN or an infinity is read.
};

// Puts 4-bit codes two to a byte.
struct PackCodes {
  QUANTD_SCALAR_FN void operator()(int64_t row, int64_t pair) const {
    const int64_t i = row * pairs + pair;
    to[i] = from[2 * i] | from[2 * i + 1] << 4;
  }

  const uint8_t* from = nullptr;
  uint8_t* to = nullptr;
  int64_t rows = 0;
  int64_t pairs = 0;
};

// The format of the result, the scales to try, and where the chosen ones go.
struct Scales {
  QUANTD_SCALAR_FN int64_t IndexOf(int64_t row, int64_t block) const {
    return row / block_rows * blocks_per_band + block;
  }

  QUANTD_SCALAR_FN void Store(int64_t index, uint32_t code, float zero_point) const {
    for (int i = 0; i < code_bytes; ++i) codes[index * code_bytes + i] = code >> 8 * i;
    if (zero_points) zero_points[index] = static_cast<int8_t>(zero_point);
  }

  QUANTD_SCALAR_FN uint32_t CodeAt(int64_t index) const {
    uint32_t code = 0;
    for (int i = 0; i < code_bytes; ++i) code |= uint32_t{codes[index * code_bytes + i]} << 8 * i;
    return code;
  }

  QUANTD_SCALAR_FN float ZeroPointAt(int64_t index) const {
    return zero_points ? static_cast<float>(zero_points[index]) : 0;
  }

  DType y = DType::kInt4;
  DType dtype = DType::kFloat32;
  int code_bytes = 0;
  float dst_type_max = 0;  // For MX, as MxLimit gives it.
  float floor = 0;
  float global_scale = 1;
  int64_t block_rows = 1;
  int64_t block_columns = 1;
  int64_t blocks_per_band = 0;

  // A candidate multiplies a block's largest magnitude by the first of these, whose sign is the
  // scale's. With zero points, they are for its height above zero and its depth below.
  int candidates = 1;
  const float* height_factors = nullptr;
  const float* depth_factors = nullptr;

  uint8_t* codes = nullptr;
  int8_t* zero_points = nullptr;
};

// Gives each block the candidate with the least rounding error. For blocks that are no panel.
struct ScaleSearch {
  Scales scales;
  Matrix weights;
  const float* importance = nullptr;  // Of each column.
};

// Rounds some columns, from the last to the first, and feeds each one's error to those that are
// left. Rows that are coupled are likewise rounded from the last to the first.
struct PanelRounding {
  Scales scales;
  // Otherwise the scales are stored already.
  bool chooses_scales = false;
  int64_t block = 0;  // Which of each band's blocks the panel lies in.

  Matrix weights;  // They become their errors.
  // What is added to the weights to make up for the panels before. The errors are added to it. Its
  // stride is kWidestPanel.
  Matrix shifts;
  // The panel's part of a transposed Cholesky factor, with that stride too.
  const float* column_factor = nullptr;
  // Such a factor for each run of `coupled_rows` rows, one below another, if those are several.
  Matrix row_factors;
  int64_t coupled_rows = 1;

  // Each weight's place in `codes`, which has a byte for each.
  const int32_t* rows = nullptr;
  const int32_t* columns = nullptr;
  uint8_t* codes = nullptr;
  int64_t codes_stride = 0;
};

}  // namespace quantd::solver
