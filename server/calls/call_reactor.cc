#include "server/calls/call_reactor.h"

#include <utility>

#include "absl/strings/str_format.h"
#include "base/errors.h"
#include "base/status_macros.h"
#include "base/text.h"
#include "grpcpp/support/proto_buffer_reader.h"
#include "transport/convert.h"
#include "transport/wire.h"

namespace quantd {
namespace {

// gRPC is told to pass a compressed message on as it came, but does not say that it is one. Its
// first byte does: as a Protobuf tag, gzip's is not valid, and zlib's is of a field 15, which no
// request has.
bool IsCompressed(grpc::ByteBuffer& message) {
  constexpr uint8_t kGzip = 0x1F;
  constexpr uint8_t kZlib = 0x78;
  grpc::ProtoBufferReader reader(&message);
  const void* piece = nullptr;
  for (int size = 0; reader.Next(&piece, &size);) {
    if (size == 0) continue;
    const uint8_t first = *static_cast<const uint8_t*>(piece);
    return first == kGzip || first == kZlib;
  }
  return false;
}

}  // namespace

CallReactor::CallReactor(Gate& gate, grpc::CallbackServerContext& context, absl::string_view method,
                         Access access)
    : gate_(gate),
      context_(context),
      access_(access),
      record_{.method = method},
      began_(gate.Now()),
      last_checked_(began_),
      patience_(gate.limits().idle_timeout, gate.limits().min_bytes_per_second) {}

RawReactor* CallReactor::Begin() {
  self_ = shared_from_this();
  Poke();
  return this;
}

void CallReactor::Enter() {
  const absl::StatusOr<Gate::Place> place = gate_.Enter(context_, access_, self_, record_);
  if (place.ok()) place_ = *place;
  failure_ = place.status();
}

std::function<void()> CallReactor::Waker() {
  return [weak = weak_from_this()] {
    if (const auto reactor = weak.lock()) reactor->Poke();
  };
}

void CallReactor::Read() {
  if (read_ != Io::kIdle) return;
  read_ = Io::kPending;
  StartRead(&incoming_);
}

std::optional<grpc::ByteBuffer> CallReactor::TakeMessage() {
  if (read_ != Io::kArrived) return std::nullopt;
  read_ = Io::kIdle;
  std::optional<grpc::ByteBuffer> message(std::in_place);
  message->Swap(&incoming_);
  const auto bytes = static_cast<int64_t>(message->Length());
  record_.bytes_in += bytes;
  patience_.Earn(bytes);
  return message;
}

absl::StatusOr<std::optional<std::string>> CallReactor::TakeSmallMessage() {
  const std::optional<grpc::ByteBuffer> message = TakeMessage();
  if (!message) {
    Read();
    return std::nullopt;
  }
  const auto bytes = static_cast<int64_t>(message->Length());
  if (bytes <= kLargestHead) return std::string(ToCord(*message));
  return Invalid("the request has %s, but %s takes no tensor bytes and at most %s",
                 FormatBytes(bytes), record_.method, FormatBytes(kLargestHead));
}

void CallReactor::CountShared(int64_t bytes_in, int64_t bytes_out) {
  record_.bytes_in += bytes_in;
  record_.bytes_out += bytes_out;
  patience_.Earn(bytes_in + bytes_out);
}

void CallReactor::Stage(const grpc::ByteBuffer& message) {
  outgoing_ = message;  // Shares the slices.
  const auto bytes = static_cast<int64_t>(outgoing_.Length());
  record_.bytes_out += bytes;
  patience_.Earn(bytes);
  write_ = Io::kPending;
}

void CallReactor::Write(const grpc::ByteBuffer& message) {
  Stage(message);
  StartWrite(&outgoing_);
}

void CallReactor::Succeed(const std::optional<grpc::ByteBuffer>& last_message) {
  TimeQueue();
  finished_ = true;
  Release();
  if (!last_message) return Finish(grpc::Status::OK);
  Stage(*last_message);
  StartWriteAndFinish(&outgoing_, {}, grpc::Status::OK);
}

void CallReactor::OnReadDone(bool ok) {
  read_ = !ok ? Io::kEnded : IsCompressed(incoming_) ? Io::kArrivedCompressed : Io::kArrived;
  Poke();
}

void CallReactor::OnWriteDone(bool ok) {
  write_ = ok ? Io::kIdle : Io::kEnded;
  Poke();
}

void CallReactor::OnDone() {
  const std::shared_ptr<CallReactor> self = std::move(self_);
  const std::lock_guard lock(done_mutex_);
  done_ = true;
  if (record_.status.ok() && context_.IsCancelled()) record_.status = Gone();
  record_.time = Age();
  gate_.Leave(context_, access_, place_, std::move(record_));
}

void CallReactor::Tick() {
  ticked_ = true;
  Poke();
}

void CallReactor::Poke() {
  serializer_.Run([this] { Step(); });
}

void CallReactor::Step() {
  if (!std::exchange(entered_, true)) Enter();
  if (ticked_.exchange(false)) CheckTime();
  if (finished_) return;
  if (failure_.ok()) {
    if (absl::Status status = CheckAndAdvance(); !status.ok()) Fail(std::move(status));
    if (finished_) return;
    if (failure_.ok()) return TimeQueue();
  }
  if (write_ == Io::kPending) {
    // The status cannot pass the write, and the client may not read until its own writes are taken.
    if (read_ == Io::kArrivedCompressed) read_ = Io::kArrived;
    TakeMessage();
    return Read();
  }
  if (!CanFinish()) return;
  finished_ = true;
  const grpc::Status status = ToGrpc(failure_);
  record_.status = FromGrpc(status);
  context_.AddTrailingMetadata(kRequestIdKey, record_.id);
  Finish(status);
}

absl::Status CallReactor::CheckAndAdvance() {
  if (context_.IsCancelled() || write_ == Io::kEnded) return Gone();
  if (read_ == Io::kArrivedCompressed) {
    record_.bytes_in += static_cast<int64_t>(incoming_.Length());
    return absl::UnimplementedError(
        "the request is compressed with gzip or deflate, which quantd does not take; turn the "
        "client's compression off");
  }
  // Read before the call advances, so that a watcher of health is told before its stream ends.
  const bool must_end = access_ != Access::kCallers && gate_.drained();
  QUANTD_RETURN_IF_ERROR(Advance());
  return must_end && !finished_ ? Gate::Stopping() : absl::OkStatus();
}

void CallReactor::Fail(absl::Status failure) {
  failure_ = std::move(failure);
  Release();
  TimeQueue();
  patience_.Renew();
}

void CallReactor::TimeQueue() {
  const bool is_queued = failure_.ok() && awaiting() == Awaiting::kMemory;
  if (is_queued == queued_since_.has_value()) return;
  if (is_queued) {
    queued_since_ = gate_.Now();
  } else {
    record_.queue_time += gate_.Now() - *std::exchange(queued_since_, std::nullopt);
  }
}

void CallReactor::CheckTime() {
  const std::lock_guard lock(done_mutex_);
  if (done_) return;
  const absl::Duration now = gate_.Now();
  const absl::Duration elapsed = now - std::exchange(last_checked_, now);
  if (finished_ || !failure_.ok()) {
    // A caller that does not even take its status would keep its place at the gate.
    if (!patience_.Spend(elapsed)) context_.TryCancel();
  } else if (write_ == Io::kPending || awaiting() == Awaiting::kCaller) {
    if (!patience_.Spend(elapsed)) Fail(TooSlow());
  } else if (awaiting() == Awaiting::kMemory &&
             now - queued_since_.value_or(now) >= gate_.limits().queue_timeout) {
    Fail(absl::UnavailableError(
        absl::StrFormat("other requests held the server's memory budget for %s; try again shortly",
                        absl::FormatDuration(gate_.limits().queue_timeout))));
  }
}

absl::Status CallReactor::Gone() const {
  return context_.deadline() <= std::chrono::system_clock::now()
             ? absl::DeadlineExceededError("the caller's deadline has passed")
             : absl::CancelledError("the caller has gone");
}

absl::Status CallReactor::TooSlow() const {
  const bool is_unread = write_ == Io::kPending;
  return absl::DeadlineExceededError(
      absl::StrFormat("the caller %s for %s, or stayed below %s/s; %s",
                      is_unread ? "read no results" : "sent nothing",
                      absl::FormatDuration(gate_.limits().idle_timeout),
                      FormatBytes(gate_.limits().min_bytes_per_second),
                      is_unread ? "read while you write"
                                : "start a call once its input is ready, and half-close it"));
}

}  // namespace quantd
