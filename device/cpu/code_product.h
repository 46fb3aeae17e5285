#pragma once

#include <cstdint>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "device/cpu/code_matrix.h"
#include "device/cpu/team.h"

namespace quantd::cpu {

// a @ b, or with `transpose_b` a @ transpose(b).
struct CodeProduct {
  CodeMatrix a;
  CodeMatrix b;
  bool transpose_b = false;
  bool has_integer_sums = false;  // Otherwise they are float32.
};

// Some columns of the result, in all its rows. The receiver may change them.
struct Strip {
  uint8_t* Row(int64_t row) const { return sums + row * stride; }

  int64_t first_column = 0;
  int64_t columns = 0;
  uint8_t* sums = nullptr;
  int64_t stride = 0;  // In bytes.
};

// Decodes b a tile at a time, and hands each strip to `receive` on one of the team's threads. No
// sum depends on the number of those.
absl::Status Multiply(const CodeProduct& product, const Team& team,
                      absl::FunctionRef<void(const Strip&)> receive);

}  // namespace quantd::cpu
