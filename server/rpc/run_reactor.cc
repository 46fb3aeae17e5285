#include "server/rpc/run_reactor.h"

#include <atomic>
#include <chrono>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "base/errors.h"
#include "base/log.h"
#include "base/status_macros.h"
#include "base/text.h"
#include "proto/convert.h"
#include "proto/frame.h"
#include "server/engine/engine.h"
#include "server/rpc/messages.h"
#include "server/rpc/serializer.h"

namespace quantd {
namespace {

using Clock = std::chrono::steady_clock;

// gRPC's reactions and the devices' threads only record what happened. Step does all the rest.
class RunReactor final : public RawReactor, public std::enable_shared_from_this<RunReactor> {
 public:
  RunReactor(Engine& engine, grpc::CallbackServerContext& context)
      : engine_(engine), context_(context) {}

  void Begin() {
    self_ = shared_from_this();
    Poke();
  }

 private:
  // The state of the one read, or the one write, that may be outstanding.
  enum class Io : uint8_t { kIdle, kPending, kArrived, kEnded };

  void OnReadDone(bool ok) override {
    read_ = ok ? Io::kArrived : Io::kEnded;
    Poke();
  }
  void OnWriteDone(bool ok) override {
    write_ = ok ? Io::kIdle : Io::kEnded;
    Poke();
  }
  void OnCancel() override { Poke(); }
  void OnDone() override { self_.reset(); }

  void Poke() {
    serializer_.Run([this] { Step(); });
  }

  void Step() {
    if (finished_) return;
    if (failure_.ok()) failure_ = Advance();
    if (failure_.ok()) return;
    job_.reset();
    unsent_.clear();
    if (write_ != Io::kPending) return Finish(Conclude(failure_));
    // The status cannot pass the write, and the client may not read until its own writes are taken.
    if (read_ == Io::kIdle || read_ == Io::kArrived) Read();
  }

  absl::Status Advance() {
    if (context_.IsCancelled() || write_ == Io::kEnded)
      return absl::CancelledError("the caller has gone");
    const Io read = read_;
    if (read == Io::kArrived) {
      read_ = Io::kIdle;
      QUANTD_RETURN_IF_ERROR(Receive());
    }
    const bool closed = read == Io::kEnded;
    if (closed && job_ == nullptr)
      return Invalid("the stream has no message; send one with a call");
    if (closed) QUANTD_RETURN_IF_ERROR(job_->CloseInput());
    if (job_ != nullptr && !sent_summary_ && write_ == Io::kIdle)
      QUANTD_RETURN_IF_ERROR(Send(closed));
    if (finished_) return absl::OkStatus();
    // Only the half-close shows that no surplus bytes follow.
    if (sent_summary_ && closed) {
      Finish(Conclude(absl::OkStatus()));
    } else if (read_ == Io::kIdle && (job_ == nullptr || job_->wants_input())) {
      Read();
    }
    return absl::OkStatus();
  }

  void Read() {
    read_ = Io::kPending;
    StartRead(&incoming_);
  }

  absl::Status Receive() {
    v1::RunRequest head;
    QUANTD_ASSIGN_OR_RETURN(std::vector<TensorChunk> chunks, DecodeFrame(incoming_, head));
    incoming_.Clear();
    if (head.has_call() == (job_ != nullptr)) {
      return Invalid("%s; set call in the first message of a stream, and in no other",
                     job_ ? "a later message has a call" : "the first message has no call");
    }
    if (head.has_call()) QUANTD_RETURN_IF_ERROR(StartJob(head.call()));
    for (TensorChunk& chunk : chunks)
      QUANTD_RETURN_IF_ERROR(job_->Feed(chunk.tensor, std::move(chunk.data)));
    return absl::OkStatus();
  }

  absl::Status StartJob(const v1::Call& call) {
    started_ = Clock::now();
    op_ = call.op();
    QUANTD_ASSIGN_OR_RETURN(const Request request, FromProto(call));
    const auto on_progress = [weak = weak_from_this()] {
      if (const auto reactor = weak.lock()) reactor->Poke();
    };
    QUANTD_ASSIGN_OR_RETURN(job_, engine_.Start(request, {call.device(), on_progress}));
    for (const OutputSchema& output : job_->planned().schema->outputs)
      unsent_.push_back({std::string(output.name)});
    return absl::OkStatus();
  }

  int64_t UnsentBytes() const {
    int64_t bytes = 0;
    for (const TensorChunk& output : unsent_) bytes += static_cast<int64_t>(output.data.size());
    return bytes;
  }

  // Takes a message's worth of results. The rest stay in the job's window, and so hold input back.
  absl::StatusOr<std::vector<TensorChunk>> TakeChunks() {
    while (UnsentBytes() < kFrameBytes) {
      QUANTD_ASSIGN_OR_RETURN(const std::optional<Job::Result> result, job_->TakeResult());
      if (!result) break;
      for (size_t i = 0; i < unsent_.size(); ++i) unsent_[i].data.Append((*result)[i].Share());
    }
    std::vector<TensorChunk> chunks;
    size_t room = kFrameBytes;
    for (auto& [tensor, data] : unsent_) {
      const size_t size = std::min(data.size(), room);
      if (size > 0) chunks.push_back({tensor, data.Subcord(0, size)});
      data.RemovePrefix(size);
      room -= size;
    }
    return chunks;
  }

  absl::Status Send(bool closed) {
    QUANTD_ASSIGN_OR_RETURN(const std::vector<TensorChunk> chunks, TakeChunks());
    const bool is_last = job_->done() && UnsentBytes() == 0;
    // A caller with input left may be waiting for the plan. Any other gets it with the first
    // result.
    const bool plan_is_due = !sent_plan_ && !job_->has_all_input();
    if (chunks.empty() && !is_last && !plan_is_due) return absl::OkStatus();

    v1::RunResponse head;
    if (!std::exchange(sent_plan_, true)) *head.mutable_plan() = ToProto(job_->planned());
    if (is_last) {
      for (const std::string& device : job_->devices_used())
        head.mutable_summary()->add_devices(device);
      head.mutable_summary()->set_seconds(Seconds());
      sent_summary_ = true;
    }
    outgoing_ = EncodeFrame(head, chunks);
    write_ = Io::kPending;
    if (is_last && closed) {
      StartWriteAndFinish(&outgoing_, {}, Conclude(absl::OkStatus()));
    } else {
      StartWrite(&outgoing_);
    }
    return absl::OkStatus();
  }

  // Ends the job, which must not outlive the call, and returns the status to finish with.
  grpc::Status Conclude(const absl::Status& status) {
    finished_ = true;
    job_.reset();
    const bool is_server_trouble = absl::IsUnavailable(status) || absl::IsInternal(status);
    Log(is_server_trouble ? LogLevel::kWarning : LogLevel::kDebug, "Run %s ended after %.6f s: %s",
        Quote(op_), Seconds(), status.ToString());
    return ToGrpc(status);
  }

  double Seconds() const { return std::chrono::duration<double>(Clock::now() - started_).count(); }

  Engine& engine_;
  grpc::CallbackServerContext& context_;
  std::shared_ptr<RunReactor> self_;  // Until gRPC is done with the call.
  Serializer serializer_;
  std::atomic<Io> read_ = Io::kIdle;
  std::atomic<Io> write_ = Io::kIdle;
  grpc::ByteBuffer incoming_;
  grpc::ByteBuffer outgoing_;

  Clock::time_point started_ = Clock::now();
  std::string op_;
  std::unique_ptr<Job> job_;
  std::vector<TensorChunk> unsent_;  // One for each output.
  bool sent_plan_ = false;
  bool sent_summary_ = false;
  bool finished_ = false;
  absl::Status failure_;
};

}  // namespace

RawReactor* StartRunReactor(Engine& engine, grpc::CallbackServerContext& context) {
  const auto reactor = std::make_shared<RunReactor>(engine, context);
  reactor->Begin();
  return reactor.get();
}

}  // namespace quantd
