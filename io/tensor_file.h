#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "io/file.h"
#include "io/stored_tensor.h"

namespace quantd {

// A safetensors or .npy file whose header has been checked. Each tensor is a range of `file`;
// OpenTensor reads one in Quantd's layout.
struct TensorFile {
  // Tells the format from the content. The error for any other kind of file says how to convert it.
  static absl::StatusOr<TensorFile> Open(const std::string& path);

  // With no name, returns the only tensor.
  absl::StatusOr<StoredTensor> Find(const std::optional<std::string>& name) const;

  std::shared_ptr<const File> file;
  absl::string_view format;           // "safetensors" or "npy".
  std::vector<StoredTensor> tensors;  // Ordered by name.
  Metadata metadata;
};

struct TensorPath {
  std::string file;
  std::optional<std::string> tensor;
};

// Splits FILE[:TENSOR]. Both may hold colons, so FILE is the longest prefix that exists.
TensorPath SplitTensorPath(const std::string& text);

}  // namespace quantd
