#include "runtime/memory_budget.h"

#include <iterator>
#include <utility>

#include "absl/strings/str_format.h"
#include "base/text.h"

namespace quantd {
namespace {

// A request for at most this fraction of the budget passes the queue: it barely delays those in it,
// and would wait far longer than it runs.
constexpr int64_t kSmallShareDivisor = 1024;

}  // namespace

int64_t MemoryBudget::queue_length() const {
  const std::lock_guard lock(mutex_);
  return std::ssize(queue_);
}

void MemoryBudget::ServeQueue(std::unique_lock<std::mutex> lock) {
  // A request that is told may finish at once, and so come back here. Only the outermost call tells
  // them, or a long queue would overflow the stack.
  thread_local std::list<Waiter> granted;
  const bool is_outermost = granted.empty();
  while (!queue_.empty() && Fits(queue_.front().bytes)) {
    const Waiter& next = queue_.front();
    reserved_ += next.bytes;
    held_by_queue_ -= next.held_bytes;
    next.reservation->bytes_ += next.bytes;
    next.reservation->queued_ = false;
    granted.splice(granted.end(), queue_, queue_.begin());
  }
  lock.unlock();
  for (; is_outermost && !granted.empty(); granted.pop_front()) granted.front().on_granted();
}

Reservation::~Reservation() {
  std::unique_lock lock(budget_.mutex_);
  if (queued_) {
    budget_.held_by_queue_ -= place_->held_bytes;
    budget_.queue_.erase(place_);
  }
  budget_.reserved_ -= bytes_;
  budget_.ServeQueue(std::move(lock));
}

absl::Status Reservation::Acquire(int64_t bytes, int64_t held_bytes,
                                  std::function<void()> on_granted) {
  const std::lock_guard lock(budget_.mutex_);
  const bool is_next = budget_.queue_.empty() || bytes <= budget_.total_ / kSmallShareDivisor;
  if (is_next && budget_.Fits(bytes)) {
    budget_.reserved_ += bytes_ = bytes;
    return absl::OkStatus();
  }
  const bool has_room =
      budget_.queue_.empty() || budget_.held_by_queue_ + held_bytes <= MemoryBudget::kQueueBytes;
  if (bytes > budget_.total_ || !on_granted || !has_room) return Refusal(bytes);
  budget_.held_by_queue_ += held_bytes;
  place_ =
      budget_.queue_.insert(budget_.queue_.end(), {this, bytes, held_bytes, std::move(on_granted)});
  queued_ = true;
  return absl::OkStatus();
}

absl::Status Reservation::Hold(int64_t held_bytes) {
  const std::lock_guard lock(budget_.mutex_);
  if (!queued_) return absl::OkStatus();
  const int64_t more = held_bytes - place_->held_bytes;
  if (more > 0 && budget_.held_by_queue_ + more > MemoryBudget::kQueueBytes)
    return Refusal(place_->bytes);
  budget_.held_by_queue_ += more;
  place_->held_bytes = held_bytes;
  return absl::OkStatus();
}

absl::Status Reservation::Resize(int64_t bytes, std::function<void()> on_granted) {
  if (bytes == bytes_) return absl::OkStatus();
  std::unique_lock lock(budget_.mutex_);
  if (!budget_.Fits(bytes - bytes_)) {
    std::list<MemoryBudget::Waiter>& queue = budget_.queue_;
    const bool another_grows = !queue.empty() && queue.front().reservation->bytes_ > 0;
    if (bytes > budget_.total_ || !on_granted || another_grows) return Refusal(bytes);
    place_ = queue.insert(queue.begin(), {this, bytes - bytes_, 0, std::move(on_granted)});
    queued_ = true;
    return absl::OkStatus();
  }
  budget_.reserved_ += bytes - std::exchange(bytes_, bytes);
  budget_.ServeQueue(std::move(lock));
  return absl::OkStatus();
}

bool Reservation::GrowIfSpare(int64_t more_bytes) {
  const std::lock_guard lock(budget_.mutex_);
  if (!budget_.queue_.empty() || !budget_.Fits(more_bytes + budget_.total_ / 2)) return false;
  budget_.reserved_ += more_bytes;
  bytes_ += more_bytes;
  return true;
}

absl::Status Reservation::Refusal(int64_t bytes) const {
  if (bytes > budget_.total_) {
    return absl::ResourceExhaustedError(
        absl::StrFormat("it needs %s of memory at once, but the server's budget is %s",
                        FormatBytes(bytes), FormatBytes(budget_.total_)));
  }
  return absl::UnavailableError(absl::StrFormat(
      "it needs %s of memory, but other requests hold the server's budget; try again shortly",
      FormatBytes(bytes)));
}

}  // namespace quantd
