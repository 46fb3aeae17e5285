// The safetensors format. A dtype that it has no name for travels in a carrier (U8 or I32), and
// the metadata entry "quantd.dtype.TENSOR" names the logical dtype.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/cord.h"
#include "absl/types/span.h"
#include "io/file.h"
#include "io/output_file.h"
#include "io/stored_tensor.h"
#include "tensor/spec.h"

namespace quantd {

// Checks that the tensors tile the rest of the file exactly. Notes of logical dtypes are applied to
// their tensors, and left out of the metadata.
absl::StatusOr<FileHeader> ReadSafetensorsHeader(const File& file);

// Writes a file that appears whole, on Commit, or not at all.
class SafetensorsWriter {
 public:
  // Each tensor is aligned to its element size. The metadata gains "format": "pt", which
  // transformers asks for, unless it has a format.
  static absl::StatusOr<std::unique_ptr<SafetensorsWriter>> Create(
      const std::string& path, absl::Span<const NamedSpec> tensors, Metadata metadata = {});
  // The same, for a file that `open` makes, given its size. Both fail if the header would be too
  // large to read.
  using Opener = std::function<absl::StatusOr<std::unique_ptr<OutputFile>>(int64_t size)>;
  static absl::StatusOr<std::unique_ptr<SafetensorsWriter>> Create(
      const Opener& open, absl::Span<const NamedSpec> tensors, Metadata metadata);

  // Writes at `offset` within the tensor that has index `tensor` in Create's list. Any thread may
  // write any range at any time, but each byte only once.
  absl::Status Write(size_t tensor, int64_t offset, const absl::Cord& bytes);
  // Counts none of a tensor's bytes as written, so that all must be written again.
  void Rewind(size_t tensor) { regions_.at(tensor).written = 0; }

  // Fails unless every byte was written.
  absl::Status Commit();

 private:
  struct Region {
    std::string name;
    int64_t offset = 0;  // From the end of the header.
    int64_t size = 0;
    std::atomic<int64_t> written = 0;
  };

  explicit SafetensorsWriter(size_t tensors) : regions_(tensors) {}

  std::vector<Region> regions_;
  std::string header_;  // Written last, so that a file that waits its turn is not opened.
  std::unique_ptr<OutputFile> file_;
};

}  // namespace quantd
