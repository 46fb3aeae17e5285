#include "proto/wire.h"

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

absl::StatusOr<FieldReader::Field> FieldReader::Next() {
  Field field = {.begin = position_};
  QUANTD_ASSIGN_OR_RETURN(field.tag, Varint());
  // Protobuf would drop the high bits, and so take it for another field.
  if (field.tag > UINT32_MAX) return Malformed();
  const uint64_t type = field.tag & 7;
  uint64_t length = type == kFixed64 ? 8 : 4;
  if (type == kDelimited) {
    QUANTD_ASSIGN_OR_RETURN(length, Varint());
  } else if (type == kVarint) {
    FieldReader ahead = *this;
    QUANTD_RETURN_IF_ERROR(ahead.Varint().status());
    length = ahead.position_ - position_;
  } else if (type != kFixed64 && type != kFixed32) {
    return Malformed();
  }
  if (length > size_ - position_) return Malformed();
  if (length > 0) field.contents = absl::Cord::AdvanceAndRead(&next_, length);
  field.end = position_ += length;
  return field;
}

absl::StatusOr<uint64_t> FieldReader::Varint() {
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
