// Reads and writes ModelInfer's messages without copying tensor bytes through Protobuf's strings.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/cord.h"
#include "grpcpp/support/byte_buffer.h"
#include "ops/request.h"
#include "server/oip/input_source.h"
#include "server/telemetry/call_record.h"

namespace quantd::oip {

struct InferRequest {
  Request call;
  std::vector<InputSource> sources;  // One for each of the call's inputs.
  std::string version;
  std::string id;
  std::string device;
  std::vector<std::string> outputs;  // Empty asks for all.
};

struct InferOutput {
  NamedSpec declared;
  size_t index = 0;  // Among the operator's outputs.
  absl::Cord bytes;
};

// The result shares the message's bytes.
absl::StatusOr<InferRequest> DecodeInferRequest(const grpc::ByteBuffer& message);

// The result shares the outputs' bytes.
grpc::ByteBuffer EncodeInferResponse(const InferRequest& request, const CallRecord& record,
                                     const std::vector<InferOutput>& outputs);

}  // namespace quantd::oip
