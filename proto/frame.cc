#include "proto/frame.h"

#include <utility>

#include "base/errors.h"
#include "base/status_macros.h"
#include "base/text.h"
#include "google/protobuf/io/coded_stream.h"
#include "quantd/v1/quantd.pb.h"

namespace quantd {
namespace {

using google::protobuf::io::CodedOutputStream;

constexpr uint64_t kChunksField = v1::RunRequest::kChunksFieldNumber;
static_assert(kChunksField == v1::RunResponse::kChunksFieldNumber);

// Sharing fewer bytes than this costs more than copying them.
constexpr size_t kSmallestShared = 512;

enum WireType : uint8_t { kVarint = 0, kFixed64 = 1, kDelimited = 2, kFixed32 = 5 };

constexpr uint64_t DelimitedTag(uint64_t field) { return field << 3 | kDelimited; }

std::string FieldPrefix(uint64_t field, uint64_t length) {
  uint8_t bytes[20];
  uint8_t* end = CodedOutputStream::WriteVarint64ToArray(DelimitedTag(field), bytes);
  return {bytes, CodedOutputStream::WriteVarint64ToArray(length, end)};
}

absl::Status Malformed() {
  return Invalid("a message is not valid Protobuf; generate the client from quantd.proto");
}

// Walks the fields of one message.
class FieldReader {
 public:
  struct Field {
    uint64_t tag = 0;
    size_t begin = 0;  // Of the tag, within the message.
    size_t end = 0;
    absl::Cord contents;  // Of a length-delimited field.
  };

  explicit FieldReader(const absl::Cord& message)
      : next_(message.char_begin()), size_(message.size()) {}

  bool done() const { return position_ == size_; }

  absl::StatusOr<Field> Next() {
    Field field = {.begin = position_};
    QUANTD_ASSIGN_OR_RETURN(field.tag, Varint());
    // Protobuf would drop the high bits, and so take it for another field.
    if (field.tag > UINT32_MAX) return Malformed();
    const uint64_t type = field.tag & 7;
    uint64_t length = type == kFixed64 ? 8 : 4;
    if (type == kVarint || type == kDelimited) {
      QUANTD_ASSIGN_OR_RETURN(length, Varint());
      if (type == kVarint) length = 0;
    } else if (type != kFixed64 && type != kFixed32) {
      return Malformed();
    }
    if (length > size_ - position_) return Malformed();
    if (length > 0) field.contents = absl::Cord::AdvanceAndRead(&next_, length);
    field.end = position_ += length;
    return field;
  }

 private:
  absl::StatusOr<uint64_t> Varint() {
    uint64_t value = 0;
    for (int shift = 0; shift < 64 && !done(); shift += 7) {
      const auto byte = static_cast<uint8_t>(*next_);
      ++next_;
      ++position_;
      value |= uint64_t{byte & 0x7FU} << shift;
      if (byte < 0x80) return value;
    }
    return Malformed();
  }

  absl::Cord::CharIterator next_;
  size_t position_ = 0;
  const size_t size_;
};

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

absl::Cord ToCord(const grpc::ByteBuffer& message) {
  std::vector<grpc::Slice> slices;
  absl::Cord bytes;
  if (!message.Dump(&slices).ok()) return bytes;
  for (const grpc::Slice& slice : slices) {
    const absl::string_view view(reinterpret_cast<const char*>(slice.begin()), slice.size());
    // A short slice may hold its bytes inline, where they would not outlive this loop.
    if (view.size() < kSmallestShared) {
      bytes.Append(view);
    } else {
      bytes.Append(absl::MakeCordFromExternal(view, [slice] {}));
    }
  }
  return bytes;
}

grpc::ByteBuffer EncodeFrame(const google::protobuf::MessageLite& head,
                             absl::Span<const TensorChunk> chunks) {
  std::vector<grpc::Slice> slices;
  std::string copied = head.SerializeAsString();
  for (const auto& [tensor, data] : chunks) {
    const std::string fields = FieldPrefix(v1::Chunk::kTensorFieldNumber, tensor.size()) + tensor +
                               FieldPrefix(v1::Chunk::kDataFieldNumber, data.size());
    copied += FieldPrefix(kChunksField, fields.size() + data.size()) + fields;
    for (const absl::string_view piece : data.Chunks()) {
      if (piece.size() < kSmallestShared) {
        copied.append(piece.data(), piece.size());
        continue;
      }
      if (!copied.empty()) slices.emplace_back(std::exchange(copied, {}));
      // In-process, the receiver holds the slice long after the write is done.
      slices.emplace_back(
          const_cast<char*>(piece.data()), piece.size(),
          [](void* owner) { delete static_cast<absl::Cord*>(owner); }, new absl::Cord(data));
    }
  }
  slices.emplace_back(copied);
  return {slices.data(), slices.size()};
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
