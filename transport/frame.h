// Reads and writes Run's messages without copying tensor bytes through Protobuf's strings. On the
// wire they are ordinary RunRequest and RunResponse messages.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/cord.h"
#include "absl/types/span.h"
#include "base/math.h"
#include "google/protobuf/message_lite.h"
#include "grpcpp/support/byte_buffer.h"
#include "transport/region.h"
#include "transport/wire.h"

namespace quantd {

// The tensor bytes in each message that Quantd sends: well within gRPC's default limit of 4 MiB.
inline constexpr int64_t kFrameBytes = kMiB;
// The limit on a received message.
inline constexpr size_t kMostChunks = 65536;

struct TensorChunk {
  std::string tensor;
  absl::Cord data;
  std::optional<SharedRange> shared;  // Instead of `data`.

  friend bool operator==(const TensorChunk&, const TensorChunk&) = default;
};

// Returns `head`, which has no chunks of its own, with `chunks`. It shares their bytes.
grpc::ByteBuffer EncodeFrame(const google::protobuf::MessageLite& head,
                             absl::Span<const TensorChunk> chunks);

// Gives up a message's chunks one at a time. Decoded together, tiny chunks would take many times
// the message's memory.
class FrameReader {
 public:
  explicit FrameReader(const grpc::ByteBuffer& message) : bytes_(ToCord(message)) {}
  FrameReader(const FrameReader&) = delete;
  FrameReader& operator=(const FrameReader&) = delete;

  // Parses all but the chunks into `head`. Call it first.
  absl::Status ReadHead(google::protobuf::MessageLite& head);

  bool has_chunk() const { return chunks_left_ > 0; }
  // The chunk shares the message's bytes.
  absl::StatusOr<TensorChunk> NextChunk();

 private:
  const absl::Cord bytes_;
  FieldReader fields_{bytes_};
  size_t chunks_left_ = 0;
};

// Returns all the chunks of `message`, and parses the rest into `head`.
absl::StatusOr<std::vector<TensorChunk>> DecodeFrame(const grpc::ByteBuffer& message,
                                                     google::protobuf::MessageLite& head);

}  // namespace quantd
