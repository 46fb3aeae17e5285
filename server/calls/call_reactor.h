#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "grpcpp/server_context.h"
#include "grpcpp/support/byte_buffer.h"
#include "grpcpp/support/server_callback.h"
#include "server/calls/gate.h"
#include "server/calls/patience.h"
#include "server/calls/serializer.h"

namespace quantd {

using RawReactor = grpc::ServerBidiReactor<grpc::ByteBuffer, grpc::ByteBuffer>;

// What gRPC's flow control lets a fast sender put into a stream that is not being read.
inline constexpr int64_t kStreamBufferBytes = 12 * kMiB;

// The life of a call of any protocol: it passes the gate before a byte is read, is held to the
// limits on time, ends with a status that gets through, and is logged and counted. A subclass adds
// what the messages mean.
//
// gRPC's reactions, the devices' threads and the timer only record what happened. The subclass's
// methods are then called, one at a time.
class CallReactor : public RawReactor,
                    public Gate::Watched,
                    public std::enable_shared_from_this<CallReactor> {
 public:
  // Call it once, on a reactor that a shared_ptr owns. It then lives until gRPC is done with it.
  RawReactor* Begin();

 protected:
  enum class Awaiting : uint8_t { kCaller, kMemory, kWork };

  // `method` is a constant.
  CallReactor(Gate& gate, grpc::CallbackServerContext& context, absl::string_view method,
              Access access = Access::kCallers);

  // Does all that can be done now. An error ends the call.
  virtual absl::Status Advance() = 0;
  virtual Awaiting awaiting() const = 0;
  // Lets go of the call's memory and work. Advance is not called again.
  virtual void Release() = 0;
  // False while another thread uses the call's context. That thread then wakes the reactor.
  virtual bool CanFinish() const { return true; }

  // Returns a function that brings about an Advance. Any thread may call it, at any time.
  std::function<void()> Waker();

  // Asks for the next message, unless one is on its way or the input has ended.
  void Read();
  std::optional<grpc::ByteBuffer> TakeMessage();
  // For methods that take no tensors. Returns the next message if it has come, and otherwise asks
  // for it. A large one is refused before it is copied.
  absl::StatusOr<std::optional<std::string>> TakeSmallMessage();
  bool input_ended() const { return read_ == Io::kEnded; }

  bool can_write() const { return write_ == Io::kIdle; }
  void Write(const grpc::ByteBuffer& message);
  // Ends the call with OK. `last_message` needs can_write.
  void Succeed(const std::optional<grpc::ByteBuffer>& last_message = std::nullopt);

  // Counts bytes that moved through shared memory as if they had been in messages.
  void CountShared(int64_t bytes_in, int64_t bytes_out);

  CallRecord& record() { return record_; }
  absl::Duration Age() const { return gate_.Now() - began_; }

 private:
  // The state of the one read, or the one write, that may be outstanding.
  enum class Io : uint8_t { kIdle, kPending, kArrived, kArrivedCompressed, kEnded };

  void OnReadDone(bool ok) final;
  void OnWriteDone(bool ok) final;
  void OnCancel() final { Poke(); }
  void OnDone() final;
  void Tick() final;

  void Poke();
  void Step();
  void Enter();
  absl::Status CheckAndAdvance();
  void Fail(absl::Status failure);
  void TimeQueue();
  void CheckTime();
  absl::Status Gone() const;
  absl::Status TooSlow() const;
  void Stage(const grpc::ByteBuffer& message);

  Gate& gate_;
  grpc::CallbackServerContext& context_;
  const Access access_;
  std::shared_ptr<CallReactor> self_;
  std::optional<Gate::Place> place_;
  Serializer serializer_;
  std::atomic<Io> read_ = Io::kIdle;
  std::atomic<Io> write_ = Io::kIdle;
  std::atomic<bool> ticked_ = false;
  grpc::ByteBuffer incoming_;
  grpc::ByteBuffer outgoing_;

  CallRecord record_;
  absl::Status failure_;
  bool entered_ = false;
  bool finished_ = false;
  const absl::Duration began_;
  absl::Duration last_checked_;
  std::optional<absl::Duration> queued_since_;
  Patience patience_;

  // Keeps the context alive while a finished call is cancelled, which may itself run OnDone.
  std::recursive_mutex done_mutex_;
  bool done_ = false;
};

}  // namespace quantd
