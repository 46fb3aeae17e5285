#include "server/native/outbox.h"

#include <algorithm>
#include <functional>
#include <utility>

namespace quantd {

void Outbox::SetDestination(SharedRange range, Buffer memory) {
  range_ = std::move(range);
  worth_sending_ = range_.size / 4;
  destination_ = std::move(memory);
}

Buffer Outbox::Allocate(size_t output, int64_t offset, int64_t size) const {
  const int64_t ring = destination_.size();
  if (output == 0 && ring > 0 && size <= ring - offset % ring)
    return destination_.Slice(offset % ring, size);
  return Buffer::Allocate(size);
}

void Outbox::Add(absl::string_view tensor, const Buffer& bytes) {
  if (bytes.size() == 0) return;
  const auto last = std::find_if(chunks_.rbegin(), chunks_.rend(),
                                 [&](const TensorChunk& chunk) { return chunk.tensor == tensor; });
  TensorChunk* before = last == chunks_.rend() ? nullptr : &*last;
  const bool is_shared = !std::less()(bytes.data(), destination_.data()) &&
                         std::less()(bytes.data(), destination_.data() + destination_.size());
  if (!is_shared) {
    if (before == nullptr || before->shared) before = &chunks_.emplace_back(std::string(tensor));
    before->data.Append(bytes.Share());
    inline_bytes_ += bytes.size();
    return;
  }
  const int64_t offset = range_.offset + (bytes.data() - destination_.data());
  if (before == nullptr || !before->shared ||
      before->shared->offset + before->shared->size != offset) {
    before = &chunks_.emplace_back(
        TensorChunk{.tensor = std::string(tensor), .shared = {{range_.region, offset}}});
  }
  before->shared->size += bytes.size();
  shared_bytes_ += bytes.size();
}

std::vector<TensorChunk> Outbox::Take() {
  std::vector<TensorChunk> message;
  for (size_t room = kFrameBytes; room > 0 && !chunks_.empty();) {
    TensorChunk& next = chunks_.front();
    const size_t size = std::min(next.data.size(), room);
    message.push_back({next.tensor, next.data.Subcord(0, size), next.shared});
    room -= size;
    inline_bytes_ -= static_cast<int64_t>(size);
    shared_bytes_ -= next.shared ? next.shared->size : 0;
    next.data.RemovePrefix(size);
    if (next.data.empty()) chunks_.pop_front();
  }
  return message;
}

}  // namespace quantd
