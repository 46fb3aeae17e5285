// The protocol's datatypes, and how they carry the dtypes that it has no name for.
#pragma once

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "inference/open_inference.pb.h"
#include "tensor/spec.h"

namespace quantd::oip {

// The parameter of a tensor that says what its bytes really are.
inline constexpr const char* kDTypeParameter = "dtype";

struct Datatype {
  DType dtype;
  const char* name;
  inference::DataType in_config;
  int contents_field;  // In InferTensorContents. 0 if it is raw only.
};

absl::StatusOr<Datatype> ParseDatatype(absl::string_view name);
const Datatype& CarrierOf(DType dtype);

// Returns the same bytes as a tensor of the carrier's dtype.
TensorSpec ToCarrier(TensorSpec spec);
// The reverse. `name` is what a message calls the tensor.
absl::StatusOr<TensorSpec> FromCarrier(absl::string_view name, TensorSpec carrier, DType dtype);

}  // namespace quantd::oip
