#include "client/cpp/feeder.h"

#include <algorithm>
#include <utility>

#include "absl/algorithm/container.h"
#include "base/errors.h"
#include "base/status_macros.h"
#include "base/text.h"

namespace quantd {

Feeder::Feeder(const std::vector<Input>& inputs) {
  for (const Input& input : inputs)
    cursors_.push_back({.input = &input, .size = input.spec.num_bytes()});
}

int64_t Feeder::remaining_bytes() const {
  int64_t bytes = 0;
  // Capped, since inputs that the server will refuse could overflow the sum.
  for (const Cursor& cursor : cursors_)
    bytes = std::min(bytes + cursor.size - cursor.sent, kMaxElements);
  return bytes;
}

void Feeder::Follow(const v1::Plan& plan) {
  for (Cursor& cursor : cursors_)
    cursor.sliced = absl::c_linear_search(plan.sliced_inputs(), cursor.input->name);
}

Feeder::Cursor* Feeder::FurthestBehind() {
  const auto progress = [](const Cursor& cursor) {
    return std::pair(cursor.sliced,
                     static_cast<double>(cursor.sent) / static_cast<double>(cursor.size));
  };
  Cursor* behind = nullptr;
  for (Cursor& cursor : cursors_) {
    if (cursor.sent == cursor.size) continue;
    if (behind == nullptr || progress(cursor) < progress(*behind)) behind = &cursor;
  }
  return behind;
}

absl::StatusOr<std::vector<TensorChunk>> Feeder::Next() {
  std::vector<TensorChunk> chunks;
  int64_t room = kFrameBytes;
  while (Cursor* cursor = FurthestBehind()) {
    // Chunks of one size line up with the server's slabs and with a file's pages.
    const int64_t size = std::min(cursor->size - cursor->sent, kFrameBytes);
    if (size > room) break;
    const Input& input = *cursor->input;
    QUANTD_ASSIGN_OR_RETURN(absl::Cord bytes, input.read(cursor->sent, size));
    if (std::cmp_not_equal(bytes.size(), size)) {
      return Invalid("the reader of %s gave %d bytes at offset %d; it must give the %d asked for",
                     Quote(input.name), bytes.size(), cursor->sent, size);
    }
    chunks.push_back({Printable(input.name), std::move(bytes)});
    cursor->sent += size;
    room -= size;
  }
  return chunks;
}

}  // namespace quantd
