// Between the messages that client and server share and the types that they stand for.
#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "grpcpp/support/status.h"
#include "quantd/v1/quantd.pb.h"
#include "tensor/attribute.h"
#include "tensor/spec.h"
#include "transport/region.h"

namespace quantd {

v1::TensorSpec ToProto(const NamedSpec& tensor);
// Parses the dtypes. The shapes are not checked.
absl::StatusOr<std::vector<NamedSpec>> FromProto(
    const google::protobuf::RepeatedPtrField<v1::TensorSpec>& tensors);

v1::AttributeValue ToProto(const AttributeValue& value);
absl::StatusOr<AttributeValue> FromProto(const v1::AttributeValue& value);

// The trailer that names a failed call. An error without it came from gRPC or from the network.
inline constexpr const char* kRequestIdKey = "quantd-request-id";

v1::SharedRange ToProto(const SharedRange& range);
SharedRange FromProto(const v1::SharedRange& range);

grpc::Status ToGrpc(const absl::Status& status);
absl::Status FromGrpc(const grpc::Status& status);

}  // namespace quantd
