#include "transport/frame.h"

#include <utility>

#include "base/errors.h"
#include "base/status_macros.h"
#include "base/text.h"
#include "quantd/v1/quantd.pb.h"
#include "transport/convert.h"

namespace quantd {
namespace {

constexpr uint64_t kChunksField = v1::RunRequest::kChunksFieldNumber;
static_assert(kChunksField == v1::RunResponse::kChunksFieldNumber);

absl::Status HeadTooLarge() {
  return Invalid("a message has more than %s beside its tensor bytes; send those in Chunk.data",
                 FormatBytes(kLargestHead));
}

// All of a reference, but only the start of the field that holds `data`.
std::string PayloadField(const absl::Cord& data, const std::optional<SharedRange>& shared) {
  if (!shared) return FieldPrefix(v1::Chunk::kDataFieldNumber, data.size());
  const std::string range = ToProto(*shared).SerializeAsString();
  return FieldPrefix(v1::Chunk::kSharedFieldNumber, range.size()) + range;
}

absl::StatusOr<TensorChunk> DecodeChunk(const absl::Cord& message) {
  // Protobuf gets all but the tensor's bytes, and so applies its own rules to the rest.
  std::string rest;
  absl::Cord data;
  for (FieldReader reader(message); !reader.done();) {
    QUANTD_ASSIGN_OR_RETURN(const FieldReader::Field field, reader.Next());
    const bool is_data = field.tag == DelimitedTag(v1::Chunk::kDataFieldNumber);
    if (rest.size() + (is_data ? 0 : field.end - field.begin) > kLargestHead) return HeadTooLarge();
    if (is_data) {
      data = reader.ContentsOf(field);
      rest += FieldPrefix(v1::Chunk::kDataFieldNumber, 0);
    } else {
      reader.CopyTo(field, rest);
    }
  }
  v1::Chunk chunk;
  if (!chunk.ParseFromString(rest)) return Malformed();
  if (chunk.has_data()) return TensorChunk{chunk.tensor(), std::move(data)};
  if (chunk.has_shared())
    return TensorChunk{.tensor = chunk.tensor(), .shared = FromProto(chunk.shared())};
  return Invalid("a chunk of %s has no payload; set its data", Quote(chunk.tensor()));
}

}  // namespace

grpc::ByteBuffer EncodeFrame(const google::protobuf::MessageLite& head,
                             absl::Span<const TensorChunk> chunks) {
  MessageBuilder message;
  message.Copy(head.SerializeAsString());
  for (const auto& [tensor, data, shared] : chunks) {
    const std::string fields = FieldPrefix(v1::Chunk::kTensorFieldNumber, tensor.size()) + tensor +
                               PayloadField(data, shared);
    message.Copy(FieldPrefix(kChunksField, fields.size() + data.size()) + fields);
    message.Share(data);
  }
  return std::move(message).Build();
}

absl::Status FrameReader::ReadHead(google::protobuf::MessageLite& head) {
  std::string rest;
  for (FieldReader reader(bytes_); !reader.done();) {
    QUANTD_ASSIGN_OR_RETURN(const FieldReader::Field field, reader.Next());
    if (field.tag != DelimitedTag(kChunksField)) {
      if (rest.size() + field.end - field.begin > kLargestHead) return HeadTooLarge();
      reader.CopyTo(field, rest);
    } else if (++chunks_left_ > kMostChunks) {
      return Invalid("a message has more than %d chunks; send fewer and larger ones", kMostChunks);
    }
  }
  return head.ParseFromString(rest) ? absl::OkStatus() : Malformed();
}

absl::StatusOr<TensorChunk> FrameReader::NextChunk() {
  --chunks_left_;
  while (true) {
    QUANTD_ASSIGN_OR_RETURN(const FieldReader::Field field, fields_.Next());
    if (field.tag == DelimitedTag(kChunksField)) return DecodeChunk(fields_.ContentsOf(field));
  }
}

absl::StatusOr<std::vector<TensorChunk>> DecodeFrame(const grpc::ByteBuffer& message,
                                                     google::protobuf::MessageLite& head) {
  FrameReader reader(message);
  QUANTD_RETURN_IF_ERROR(reader.ReadHead(head));
  std::vector<TensorChunk> chunks;
  while (reader.has_chunk()) {
    QUANTD_ASSIGN_OR_RETURN(chunks.emplace_back(), reader.NextChunk());
  }
  return chunks;
}

}  // namespace quantd
