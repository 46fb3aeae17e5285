#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "base/math.h"
#include "io/byte_source.h"
#include "io/file.h"
#include "io/stored_tensor.h"

namespace quantd {

struct ReorderOptions {
  // Where to put a copy of a tensor whose rows are too long to reorder as they are read.
  std::string scratch_directory = ".";
  // Told how many of the copy's bytes are done.
  std::function<void(int64_t done, int64_t total)> on_progress;
  // How much is reordered at once. A few times this is in memory.
  int64_t tile_bytes = 32 * kMiB;
  // The shortest read that is worth a system call.
  int64_t run_bytes = kKiB;
};

// Returns the row-major bytes of a Fortran-order tensor whose elements have 1, 2, 4 or 8 bytes.
// Reading them in order takes linear time and bounded memory, whatever the shape. If a scratch copy
// is needed, the first read makes it. Not thread-safe.
ByteSource FromFortranOrder(std::shared_ptr<const File> file, const StoredTensor& tensor,
                            const ReorderOptions& options);

}  // namespace quantd
