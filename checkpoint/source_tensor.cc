#include "checkpoint/source_tensor.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/math.h"
#include "base/status_macros.h"
#include "checkpoint/band_codec.h"

namespace quantd {
namespace {

// Packed codes are cut only between their words.
constexpr int64_t kCodesInAWord = 8;

// The blocks of `size` that a span touches. A size of 0 stands for one block that has everything.
Span BlocksOf(Span span, int64_t size) {
  if (size == 0) return {0, 1};
  const int64_t first = span.first / size;
  return {first, CeilDiv(span.end(), size) - first};
}

}  // namespace

SourceTensor::SourceTensor(ModelTensor stored) : spec_(stored.spec), stored_(std::move(stored)) {}

SourceTensor::SourceTensor(ModelTensor codes, Encoding encoding, DType dtype)
    : spec_{dtype, codes.spec.shape},
      stored_(std::move(codes)),
      encoding_(std::make_shared<Encoding>(std::move(encoding))) {}

SourceTensor SourceTensor::Transposed() const {
  SourceTensor view = *this;
  std::swap(view.spec_.shape.end()[-2], view.spec_.shape.back());
  view.is_transposed_ = !is_transposed_;
  return view;
}

SourceTensor SourceTensor::Matrix(int64_t index) const {
  SourceTensor view = *this;
  view.spec_.shape = {RowsOf(spec_), ColumnsOf(spec_)};
  view.first_matrix_ = index;
  return view;
}

SourceTensor SourceTensor::Rows(int64_t first, int64_t count) const {
  SourceTensor view = *this;
  view.spec_.shape[0] = count;
  view.first_row_ += first;
  return view;
}

int64_t SourceTensor::unit() const {
  return encoding_ != nullptr || is_transposed_ ? ColumnsOf(spec_) : 1;
}

absl::StatusOr<Tensor> SourceTensor::ReadStored(int64_t first, int64_t count) const {
  const TensorSpec& whole = stored_.spec;
  if (whole.rank() >= 2) first += (first_matrix_ * RowsOf(whole) + first_row_) * ColumnsOf(whole);
  return stored_.ReadElements(first, count);
}

absl::StatusOr<Tensor> SourceTensor::Read(const Operators& operators, int64_t first,
                                          int64_t count) const {
  if (encoding_ == nullptr && !is_transposed_) return ReadStored(first, count);
  Tensor elements = {{spec_.dtype, {count}}, {}};
  const int64_t height = RowsOf(spec_);
  for (int64_t row = first / unit(), end = (first + count) / unit(); row < end;) {
    const Span rows = {first_row_ + row % height, std::min(end - row, height - row % height)};
    QUANTD_ASSIGN_OR_RETURN(const Tensor part,
                            ReadRows(operators, first_matrix_ + row / height, rows));
    elements.bytes.Append(part.bytes);
    row += rows.count;
  }
  return elements;
}

absl::StatusOr<Tensor> SourceTensor::ReadRows(const Operators& operators, int64_t matrix,
                                              Span rows) const {
  const int64_t width = ColumnsOf(stored_.spec);
  if (!is_transposed_) return ReadWindow(operators, matrix, rows, {0, width});

  // The rows are stored as columns, and codes are decoded in whole blocks.
  const int64_t step =
      encoding_ == nullptr
          ? 1
          : std::lcm(std::max<int64_t>(encoding_->scheme.block.columns, 1), kCodesInAWord);
  const int64_t first = rows.first / step * step;
  const Span columns = {first, std::min(RoundUp(rows.end(), step), width) - first};
  QUANTD_ASSIGN_OR_RETURN(const Tensor window,
                          ReadWindow(operators, matrix, {0, RowsOf(stored_.spec)}, columns));
  return ColumnsAsRows(window, rows.first - first, rows.count);
}

absl::StatusOr<Tensor> SourceTensor::ReadWindow(const Operators& operators, int64_t matrix,
                                                Span rows, Span columns) const {
  if (encoding_ == nullptr) return stored_.ReadWindow(matrix, rows, columns);
  Scheme by_row = encoding_->scheme;
  by_row.block.rows = 1;
  // Rows that share their bytes or words are decoded together.
  const int64_t together = by_row.band_rows();
  const Span words = BlocksOf(rows, together);
  const int64_t top = words.first * together;
  const Span whole = {top, std::min(words.end() * together, RowsOf(stored_.spec)) - top};
  StoredBand band;
  QUANTD_ASSIGN_OR_RETURN(band.codes, stored_.ReadWindow(matrix, whole, columns));
  QUANTD_ASSIGN_OR_RETURN(band.scales, ReadScalesByRow(matrix, whole, columns));
  if (encoding_->zero_points) {
    QUANTD_ASSIGN_OR_RETURN(
        band.zero_points,
        encoding_->zero_points->ReadWindow(matrix, words, BlocksOf(columns, by_row.block.columns)));
  }
  QUANTD_ASSIGN_OR_RETURN(const Tensor values,
                          DecodeBand(operators, by_row, std::move(band), spec_.dtype));
  const int64_t row_size = BytesOf(spec_.dtype, columns.count);
  return Tensor{{spec_.dtype, {rows.count, columns.count}},
                values.bytes.Subcord((rows.first - top) * row_size, rows.count * row_size)};
}

// Repeats a block's scales for each of its rows, so that a window may start within a block.
absl::StatusOr<Tensor> SourceTensor::ReadScalesByRow(int64_t matrix, Span rows,
                                                     Span columns) const {
  const Block& block = encoding_->scheme.block;
  const Span blocks = BlocksOf(rows, block.rows);
  QUANTD_ASSIGN_OR_RETURN(Tensor scales, encoding_->scales.ReadWindow(
                                             matrix, blocks, BlocksOf(columns, block.columns)));
  if (block.rows == 1) return scales;
  const std::string by_block(scales.bytes);
  const int64_t row_size = std::ssize(by_block) / blocks.count;
  std::string by_row;
  for (int64_t row = rows.first; row < rows.end(); ++row) {
    const int64_t index = BlocksOf({row, 1}, block.rows).first - blocks.first;
    by_row.append(by_block, index * row_size, row_size);
  }
  scales.spec.shape[0] = rows.count;
  scales.bytes = std::move(by_row);
  return scales;
}

}  // namespace quantd
