// The floats that a model's files stand for, however they are stored: as they are, as codes with
// scales, transposed, or among other matrices in a stack.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "checkpoint/model.h"
#include "checkpoint/operators.h"
#include "checkpoint/scheme.h"
#include "tensor/tensor.h"

namespace quantd {

// What turns a quantized tensor's codes into floats.
struct Encoding {
  // The scheme's name, or the codes' dtype if their scales are laid out as in no scheme.
  std::string name;
  // Its block is the one that the files have, which need not be the usual one.
  Scheme scheme;
  // One matrix for each matrix of codes.
  ModelTensor scales;
  std::optional<ModelTensor> zero_points;
};

// Cheap to copy, and thread-safe.
class SourceTensor {
 public:
  explicit SourceTensor(ModelTensor stored);
  // `codes` is a matrix or a stack of them under its logical spec: int4 [N, K], not int32
  // [N, K / 8]. It reads as `dtype`.
  SourceTensor(ModelTensor codes, Encoding encoding, DType dtype);

  // Swaps the rows and columns of each matrix. Not for the result of Rows.
  SourceTensor Transposed() const;
  // One matrix of a stack.
  SourceTensor Matrix(int64_t index) const;
  // Some rows of a matrix.
  SourceTensor Rows(int64_t first, int64_t count) const;

  const TensorSpec& spec() const { return spec_; }
  // The whole tensor of the files that this is read from.
  const ModelTensor& stored() const { return stored_; }
  // This tensor's share of its bytes, without any scales.
  int64_t stored_bytes() const { return BytesOf(stored_.spec.dtype, spec_.num_elements()); }
  // Null unless it is stored quantized.
  const Encoding* encoding() const { return encoding_.get(); }
  bool is_transposed() const { return is_transposed_; }
  // As Matrix and Rows were given them.
  int64_t first_matrix() const { return first_matrix_; }
  int64_t first_row() const { return first_row_; }

  // A read starts and ends at a multiple of this many elements: one, or a row.
  int64_t unit() const;
  // `count` elements from `first`, as a vector.
  absl::StatusOr<Tensor> Read(const Operators& operators, int64_t first, int64_t count) const;
  // The same elements as the files have them. Not for a transposed tensor.
  absl::StatusOr<Tensor> ReadStored(int64_t first, int64_t count) const;

 private:
  absl::StatusOr<Tensor> ReadRows(const Operators& operators, int64_t matrix, Span rows) const;
  absl::StatusOr<Tensor> ReadWindow(const Operators& operators, int64_t matrix, Span rows,
                                    Span columns) const;
  absl::StatusOr<Tensor> ReadScalesByRow(int64_t matrix, Span rows, Span columns) const;

  TensorSpec spec_;
  ModelTensor stored_;
  std::shared_ptr<const Encoding> encoding_;
  int64_t first_matrix_ = 0;
  int64_t first_row_ = 0;  // A column of the stored matrix, if it is transposed.
  bool is_transposed_ = false;
};

using SourceTensors = std::map<std::string, SourceTensor, std::less<>>;

}  // namespace quantd
