#include "proto/frame.h"

#include <utility>

#include "base/errors.h"
#include "base/status_macros.h"
#include "base/text.h"
#include "quantd/v1/quantd.pb.h"

namespace quantd {
namespace {

constexpr uint64_t kChunksField = v1::RunRequest::kChunksFieldNumber;
static_assert(kChunksField == v1::RunResponse::kChunksFieldNumber);

absl::Status HeadTooLarge() {
  return Invalid("a message has more than %s beside its tensor bytes; send those in Chunk.data",
                 FormatBytes(kLargestHead));
}

absl::StatusOr<TensorChunk> DecodeChunk(const absl::Cord& message) {
  TensorChunk chunk;
  bool has_data = false;
  int64_t other_bytes = 0;
  for (FieldReader reader(message); !reader.done();) {
    QUANTD_ASSIGN_OR_RETURN(FieldReader::Field field, reader.Next());
    const bool is_data = field.tag == DelimitedTag(v1::Chunk::kDataFieldNumber);
    other_bytes += field.end - field.begin - (is_data ? field.contents.size() : 0);
    if (other_bytes > kLargestHead) return HeadTooLarge();
    if (is_data) chunk.data = std::move(field.contents);
    if (field.tag == DelimitedTag(v1::Chunk::kTensorFieldNumber))
      chunk.tensor = std::string(field.contents);
    has_data |= is_data;
  }
  if (!has_data) return Invalid("a chunk of %s has no payload; set its data", Quote(chunk.tensor));
  return chunk;
}

}  // namespace

grpc::ByteBuffer EncodeFrame(const google::protobuf::MessageLite& head,
                             absl::Span<const TensorChunk> chunks) {
  MessageBuilder message;
  message.Copy(head.SerializeAsString());
  for (const auto& [tensor, data] : chunks) {
    const std::string fields = FieldPrefix(v1::Chunk::kTensorFieldNumber, tensor.size()) + tensor +
                               FieldPrefix(v1::Chunk::kDataFieldNumber, data.size());
    message.Copy(FieldPrefix(kChunksField, fields.size() + data.size()) + fields);
    message.Share(data);
  }
  return std::move(message).Build();
}

absl::StatusOr<std::vector<TensorChunk>> DecodeFrame(const grpc::ByteBuffer& message,
                                                     google::protobuf::MessageLite& head) {
  const absl::Cord bytes = ToCord(message);
  std::vector<TensorChunk> chunks;
  std::string rest;
  for (FieldReader reader(bytes); !reader.done();) {
    QUANTD_ASSIGN_OR_RETURN(const FieldReader::Field field, reader.Next());
    if (field.tag != DelimitedTag(kChunksField)) {
      if (rest.size() + field.end - field.begin > kLargestHead) return HeadTooLarge();
      rest += std::string(bytes.Subcord(field.begin, field.end - field.begin));
    } else if (chunks.size() == kMostChunks) {
      return Invalid("a message has more than %d chunks; send fewer and larger ones", kMostChunks);
    } else {
      QUANTD_ASSIGN_OR_RETURN(chunks.emplace_back(), DecodeChunk(field.contents));
    }
  }
  if (!head.ParseFromString(rest)) return Malformed();
  return chunks;
}

}  // namespace quantd
