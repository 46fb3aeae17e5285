// Turns a band of a weight's rows into a scheme's stored form and back, through the operators.
#pragma once

#include <cstdint>

#include "absl/status/statusor.h"
#include "client/cli/checkpoint/operators.h"
#include "client/cli/checkpoint/scheme.h"
#include "tensor/tensor.h"

namespace quantd::cli {

// The bytes are those of the files. The specs are logical: int4 [N, K], not int32 [N, K / 8].
struct StoredBand {
  Tensor codes;
  Tensor scales;
};

// The rows of about `elements` elements that make whole blocks. At least one block's.
int64_t BandRows(const Block& block, int64_t columns, int64_t elements);

// A block with a NaN or an infinity gets a scale that is not finite.
absl::StatusOr<StoredBand> EncodeBand(const Operators& operators, const Scheme& scheme,
                                      const Tensor& rows);

// Returns float32.
absl::StatusOr<Tensor> DecodeBand(const Operators& operators, const Scheme& scheme,
                                  StoredBand band);

}  // namespace quantd::cli
