// A Hugging Face model folder, read as far as its headers.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "checkpoint/scheme.h"
#include "io/file.h"
#include "io/json_object.h"
#include "io/stored_tensor.h"
#include "tensor/spec.h"
#include "tensor/tensor.h"

namespace quantd {

inline constexpr char kConfigFile[] = "config.json";
inline constexpr char kModelSlimDescriptionFile[] = "quant_model_description.json";
// Where a config may say how its model is quantized.
inline constexpr const char* kQuantizationConfigPaths[] = {"/quantization_config",
                                                           "/text_config/quantization_config",
                                                           "/compression_config", "/quantization"};

// The file for shard `index`, from 0, of `count`.
std::string ShardFileName(Layout layout, size_t index, size_t count);
std::string IndexFileName(Layout layout);

// Of a matrix, or of each matrix in a stack.
inline int64_t RowsOf(const TensorSpec& spec) { return spec.shape.end()[-2]; }
inline int64_t ColumnsOf(const TensorSpec& spec) { return spec.shape.back(); }

// Some rows, or some columns.
struct Span {
  int64_t end() const { return first + count; }

  int64_t first = 0;
  int64_t count = 0;
};

struct ModelTensor {
  // A part of one matrix of a stack. A tensor that is one matrix has the number 0.
  absl::StatusOr<Tensor> ReadWindow(int64_t matrix, Span rows, Span columns) const;
  // `count` elements from `first`, as a vector.
  absl::StatusOr<Tensor> ReadElements(int64_t first, int64_t count) const;

  TensorSpec spec;
  std::shared_ptr<const File> file;
  int64_t offset = 0;
  size_t shard = 0;
};

using ModelTensors = std::map<std::string, ModelTensor, std::less<>>;

struct Shard {
  std::string name;  // Relative to the model's folder.
  std::shared_ptr<const File> file;
  Metadata metadata;
};

struct Model {
  // Checks that the index and the shards agree.
  static absl::StatusOr<Model> Open(const std::string& folder);

  std::vector<std::string> ShardNames() const;
  // Fails if a shard has been written since it was opened.
  absl::Status CheckUnchanged() const;

  std::string folder;
  // Whose file names it has. A model that is not quantized has those of compressed-tensors.
  Layout layout = Layout::kCompressedTensors;
  JsonObject config;
  JsonObject index;  // Empty if there is none.
  std::vector<Shard> shards;
  ModelTensors tensors;
};

}  // namespace quantd
