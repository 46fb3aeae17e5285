#include "transport/wire.h"

#include <memory>
#include <utility>

#include "base/errors.h"
#include "base/status_macros.h"
#include "google/protobuf/io/coded_stream.h"

namespace quantd {
namespace {

using google::protobuf::io::CodedOutputStream;

// Sharing fewer bytes than this costs more than copying them.
constexpr size_t kSmallestShared = 512;

}  // namespace

std::string FieldPrefix(uint64_t field, uint64_t length) {
  uint8_t bytes[20];
  uint8_t* end = CodedOutputStream::WriteVarint64ToArray(DelimitedTag(field), bytes);
  return {bytes, CodedOutputStream::WriteVarint64ToArray(length, end)};
}

absl::Status Malformed() {
  return Invalid("a message is not valid Protobuf; generate the client from the service's .proto");
}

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
      // A device's thread may drop the last reference. gRPC 1.51 can crash there in freeing a bare
      // slice, but a ByteBuffer sets up what its memory quota needs.
      auto owner = std::make_unique<grpc::ByteBuffer>(&slice, 1);
      bytes.Append(absl::MakeCordFromExternal(view, [owner = std::move(owner)] {}));
    }
  }
  return bytes;
}

grpc::ByteBuffer ToByteBuffer(const std::string& message) {
  const grpc::Slice bytes(message);
  return {&bytes, 1};
}

FieldReader::FieldReader(const absl::Cord& message)
    : message_(message), piece_(message.chunk_begin()) {}

absl::StatusOr<FieldReader::Field> FieldReader::Next() {
  const size_t begin = position_;
  const std::optional<uint64_t> tag = Varint();
  // Protobuf would drop the high bits, and so take it for another field.
  if (!tag || *tag > UINT32_MAX) return Malformed();
  const uint64_t type = *tag & 7;
  std::optional<uint64_t> length;
  if (type == kDelimited) length = Varint();
  const size_t contents_begin = position_;
  if (type == kVarint && Varint()) length = 0;
  if (type == kFixed64) length = 8;
  if (type == kFixed32) length = 4;
  if (!length || *length > message_.size() - position_) return Malformed();
  position_ += *length;
  return Field{*tag, begin, contents_begin, position_};
}

absl::Cord FieldReader::ContentsOf(const Field& field) const {
  return message_.Subcord(field.contents_begin, field.end - field.contents_begin);
}

void FieldReader::CopyTo(const Field& field, std::string& bytes) const {
  const size_t size = field.end - field.begin;
  if (field.begin >= piece_begin_ && field.end <= piece_begin_ + piece_->size()) {
    bytes.append(piece_->data() + (field.begin - piece_begin_), size);
  } else {
    bytes.append(std::string(message_.Subcord(field.begin, size)));
  }
}

std::optional<uint64_t> FieldReader::Varint() {
  uint64_t value = 0;
  for (int shift = 0; shift < 64 && !done(); shift += 7) {
    for (; position_ >= piece_begin_ + piece_->size(); ++piece_) piece_begin_ += piece_->size();
    const auto byte = static_cast<uint8_t>((*piece_)[position_++ - piece_begin_]);
    value |= uint64_t{byte & 0x7FU} << shift;
    if (byte < 0x80) return value;
  }
  return std::nullopt;
}

void MessageBuilder::Share(const absl::Cord& bytes) {
  for (const absl::string_view piece : bytes.Chunks()) {
    if (piece.size() < kSmallestShared) {
      Copy(piece);
      continue;
    }
    if (!copied_.empty()) slices_.emplace_back(std::exchange(copied_, {}));
    // In-process, the receiver holds the slice long after the write is done.
    slices_.emplace_back(
        const_cast<char*>(piece.data()), piece.size(),
        [](void* owner) { delete static_cast<absl::Cord*>(owner); }, new absl::Cord(bytes));
  }
}

grpc::ByteBuffer MessageBuilder::Build() && {
  slices_.emplace_back(copied_);
  return {slices_.data(), slices_.size()};
}

}  // namespace quantd
