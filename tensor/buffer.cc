#include "tensor/buffer.h"

#include <algorithm>

#include "absl/strings/string_view.h"

namespace quantd {
namespace {

constexpr size_t kCacheLine = 64;

absl::string_view View(const void* data, int64_t size) {
  return {static_cast<const char*>(data), static_cast<size_t>(size)};
}

}  // namespace

Buffer Buffer::Allocate(int64_t size) {
  // Aligned by hand, because glibc's memalign fragments the heap at these sizes.
  size_t room = size + kCacheLine;
  auto block = std::make_shared_for_overwrite<uint8_t[]>(room);
  void* start = block.get();
  std::align(kCacheLine, size, start, room);
  return {{std::move(block), static_cast<uint8_t*>(start)}, size};
}

absl::Cord Buffer::Share() const {
  return absl::MakeCordFromExternal(View(data(), size_), [owner = data_] {});
}

void CopyTo(const absl::Cord& bytes, void* destination) {
  auto* next = static_cast<char*>(destination);
  for (const absl::string_view piece : bytes.Chunks()) {
    next = std::copy(piece.begin(), piece.end(), next);
  }
}

absl::Cord Borrow(const void* data, int64_t size) {
  return absl::MakeCordFromExternal(View(data, size), [] {});
}

}  // namespace quantd
