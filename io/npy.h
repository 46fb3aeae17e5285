// NumPy's .npy format, versions 1.0 to 3.0.
#pragma once

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "io/file.h"
#include "io/stored_tensor.h"

namespace quantd {

inline constexpr absl::string_view kNpyMagic = "\x93NUMPY";

// Describes the one array of a file that starts with kNpyMagic.
absl::StatusOr<FileHeader> ReadNpyHeader(const File& file);

}  // namespace quantd
