#include "runtime/input_order.h"

#include <algorithm>
#include <utility>

namespace quantd {

int64_t InputOrder::remaining_bytes() const {
  int64_t bytes = 0;
  // Capped, since inputs that will be refused could overflow the sum.
  for (const Cursor& cursor : cursors_)
    bytes = std::min(bytes + cursor.size - cursor.taken, kMaxElements);
  return bytes;
}

std::optional<InputOrder::Piece> InputOrder::Next() const {
  const auto progress = [](const Cursor& cursor) {
    return std::pair(cursor.sliced,
                     static_cast<double>(cursor.taken) / static_cast<double>(cursor.size));
  };
  const Cursor* behind = nullptr;
  for (const Cursor& cursor : cursors_) {
    if (cursor.taken == cursor.size) continue;
    if (behind == nullptr || progress(cursor) < progress(*behind)) behind = &cursor;
  }
  if (behind == nullptr) return std::nullopt;
  return Piece{static_cast<size_t>(behind - cursors_.data()), behind->taken,
               std::min(behind->size - behind->taken, piece_bytes_)};
}

}  // namespace quantd
