// Operators as the protocol's models.
#pragma once

#include "absl/status/statusor.h"
#include "inference/open_inference.pb.h"
#include "ops/registry.h"

namespace quantd::oip {

// Triton's tools need a number.
inline constexpr const char* kModelVersion = "1";

absl::StatusOr<const OpSchema*> FindModel(const Registry& registry, absl::string_view name,
                                          absl::string_view version);

inference::ModelMetadataResponse MetadataOf(const Registry& registry, const OpSchema& schema);
inference::ModelConfigResponse ConfigOf(const Registry& registry, const OpSchema& schema);

}  // namespace quantd::oip
