// Protobuf's wire format over shared bytes, for messages whose tensors must not be copied.
#pragma once

#include <cstdint>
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

// Walks the fields of one message, which must outlive it.
class FieldReader {
 public:
  struct Field {
    uint64_t tag = 0;
    size_t begin = 0;  // Of the tag, within the message.
    size_t end = 0;
    absl::Cord contents;  // What follows the tag and any length.
  };

  explicit FieldReader(const absl::Cord& message)
      : next_(message.char_begin()), size_(message.size()) {}

  bool done() const { return position_ == size_; }
  absl::StatusOr<Field> Next();

 private:
  absl::StatusOr<uint64_t> Varint();

  absl::Cord::CharIterator next_;
  size_t position_ = 0;
  const size_t size_;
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
