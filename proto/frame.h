// Reads and writes Run's messages without copying tensor bytes through Protobuf's strings. On the
// wire they are ordinary RunRequest and RunResponse messages.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/cord.h"
#include "absl/types/span.h"
#include "base/math.h"
#include "google/protobuf/message_lite.h"
#include "grpcpp/support/byte_buffer.h"

namespace quantd {

// The tensor bytes in each message that Quantd sends: well within gRPC's default limit of 4 MiB.
inline constexpr int64_t kFrameBytes = kMiB;
// Limits on a received message: on its chunks, and on all that is not tensor bytes in any field.
inline constexpr size_t kMostChunks = 65536;
inline constexpr int64_t kLargestHead = 64 * kKiB;

struct TensorChunk {
  std::string tensor;
  absl::Cord data;

  friend bool operator==(const TensorChunk&, const TensorChunk&) = default;
};

// The result shares the message's bytes.
absl::Cord ToCord(const grpc::ByteBuffer& message);

// Returns `head`, which has no chunks of its own, with `chunks`. It shares their bytes.
grpc::ByteBuffer EncodeFrame(const google::protobuf::MessageLite& head,
                             absl::Span<const TensorChunk> chunks);

// Returns the chunks of `message`, which share its bytes, and parses the rest into `head`.
absl::StatusOr<std::vector<TensorChunk>> DecodeFrame(const grpc::ByteBuffer& message,
                                                     google::protobuf::MessageLite& head);

}  // namespace quantd
