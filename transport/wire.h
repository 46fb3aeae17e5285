// Protobuf's wire format over shared bytes, for messages whose tensors must not be copied.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/cord.h"
#include "base/math.h"
#include "grpcpp/support/byte_buffer.h"

namespace quantd {

// The limit on all of a received message that is not tensor bytes.
inline constexpr int64_t kLargestHead = 64 * kKiB;

enum WireType : uint8_t { kVarint = 0, kFixed64 = 1, kDelimited = 2, kFixed32 = 5 };

constexpr uint64_t TagOf(uint64_t field, WireType type) { return field << 3 | type; }
constexpr uint64_t DelimitedTag(uint64_t field) { return TagOf(field, kDelimited); }

// What comes before the `length` bytes of a length-delimited field.
std::string FieldPrefix(uint64_t field, uint64_t length);

absl::Status Malformed();

// The result shares the message's bytes.
absl::Cord ToCord(const grpc::ByteBuffer& message);

grpc::ByteBuffer ToByteBuffer(const std::string& message);

// Walks the fields of one message, which must outlive it.
class FieldReader {
 public:
  struct Field {
    uint64_t tag = 0;
    size_t begin = 0;           // Of the tag, within the message.
    size_t contents_begin = 0;  // After the tag and any length.
    size_t end = 0;
  };

  explicit FieldReader(const absl::Cord& message);

  bool done() const { return position_ == message_.size(); }
  absl::StatusOr<Field> Next();

  // Shares the message's bytes.
  absl::Cord ContentsOf(const Field& field) const;
  // Appends all of a field, from its tag on.
  void CopyTo(const Field& field, std::string& bytes) const;

 private:
  std::optional<uint64_t> Varint();

  const absl::Cord& message_;
  size_t position_ = 0;
  // The piece of the message that was last read from.
  absl::Cord::ChunkIterator piece_;
  size_t piece_begin_ = 0;
};

// Puts a message together from bytes that it copies and bytes that it shares.
class MessageBuilder {
 public:
  void Copy(absl::string_view bytes) { copied_.append(bytes.data(), bytes.size()); }
  void Share(const absl::Cord& bytes);
  grpc::ByteBuffer Build() &&;

 private:
  std::vector<grpc::Slice> slices_;
  std::string copied_;  // What follows the slices.
};

}  // namespace quantd
