// Bytes are written through a Buffer and then shared, read-only and uncopied, as an absl::Cord.
#pragma once

#include <cstdint>
#include <memory>
#include <utility>

#include "absl/strings/cord.h"

namespace quantd {

// Writable bytes with shared ownership. A copy refers to the same bytes.
class Buffer {
 public:
  // Returns uninitialized bytes that start on a cache line.
  static Buffer Allocate(int64_t size);

  Buffer() = default;
  Buffer(std::shared_ptr<uint8_t> data, int64_t size) : data_(std::move(data)), size_(size) {}

  uint8_t* data() const { return data_.get(); }
  int64_t size() const { return size_; }

  Buffer Slice(int64_t offset, int64_t size) const { return {{data_, data() + offset}, size}; }

  // The result keeps the bytes alive. Do not write them afterwards.
  absl::Cord Share() const;

 private:
  std::shared_ptr<uint8_t> data_;
  int64_t size_ = 0;
};

// Copies all of `bytes` to `destination`.
void CopyTo(const absl::Cord& bytes, void* destination);

// Returns a Cord of memory that the caller keeps alive and unchanged while any copy of it exists.
absl::Cord Borrow(const void* data, int64_t size);

}  // namespace quantd
