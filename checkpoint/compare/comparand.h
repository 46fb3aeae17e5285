// One side of a comparison: the tensors of a file, or the weights that a checkpoint stands for.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "checkpoint/operators.h"
#include "checkpoint/scheme.h"
#include "checkpoint/source_tensor.h"
#include "io/tensor_source.h"

namespace quantd {

// Thread-safe.
class Comparand {
 public:
  explicit Comparand(TensorSource tensor) : of_file_(std::move(tensor)) {}
  explicit Comparand(SourceTensor tensor) : of_model_(std::move(tensor)) {}

  // A quantized weight is float32.
  const TensorSpec& spec() const { return of_model_ ? of_model_->spec() : of_file_.spec; }
  // Its dtype or its scheme.
  std::string kind() const;
  bool is_quantized() const { return of_model_ && of_model_->encoding() != nullptr; }
  // Set if it has codes that a band of a float weight can be given too.
  const Scheme* scheme() const;

  // A read starts and ends at a multiple of this many elements.
  int64_t unit() const { return of_model_ ? of_model_->unit() : 1; }
  // Both return a vector. Codes are there only with a scheme.
  absl::StatusOr<Tensor> ReadValues(const Operators& operators, int64_t first, int64_t count) const;
  absl::StatusOr<Tensor> ReadCodes(int64_t first, int64_t count) const;

 private:
  TensorSource of_file_;
  std::optional<SourceTensor> of_model_;
};

using Side = std::map<std::string, Comparand>;

// `operand` is a model's folder, FILE or FILE:TENSOR. A quantized layer appears as MODULE.weight,
// and stacked experts appear one by one.
absl::StatusOr<Side> OpenSide(const std::string& operand);

}  // namespace quantd
