// The arguments and checks that several operators have in common.
#pragma once

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "device/computation.h"
#include "ops/op.h"

namespace quantd {

std::vector<DType> FloatInputDTypes();
std::vector<DType> ZeroPointDTypes();
// What quantize and the dynamic operators can all write.
std::vector<DType> SymmetricDTypes();

// Returns a resident input's values, which must all be finite if `check_finite`. An input left out
// has none.
absl::StatusOr<std::vector<float>> ValuesOf(const Residents& residents, absl::string_view name,
                                            bool check_finite = true);
AttributeSchema CheckFiniteAttribute();

// Returns `axis` counted from the front of `shape`, which is x's.
absl::StatusOr<int64_t> DimensionOf(int64_t axis, const Shape& shape);

// Checks that any zero_points pair with the scales in only one way: they are a vector, or have the
// scales' shape, or the shape in which the scales `broadcast` against x.
absl::Status CheckZeroPoints(const Arguments& arguments, const Shape& broadcast = {});

// Checks that the scales and any zero points run along `axis` of `shape`, and returns
// ChannelScales::inner for it.
absl::StatusOr<int64_t> InnerExtent(const Arguments& arguments, const Shape& shape, int64_t axis);

// Returns the input as the dtype attribute `as` names it, if that is given: uint8 bytes as any 8-
// or 4-bit dtype, or int32 words as int4x8.
absl::StatusOr<TensorSpec> Reinterpreted(const Arguments& arguments, absl::string_view input,
                                         absl::string_view as);

// The dst_type_max attribute of the dynamic operators: 0, or a positive normal float.
absl::StatusOr<float> DstTypeMax(const Arguments& arguments);

}  // namespace quantd
