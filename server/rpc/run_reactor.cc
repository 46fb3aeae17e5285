#include "server/rpc/run_reactor.h"

#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "base/errors.h"
#include "base/status_macros.h"
#include "proto/frame.h"
#include "server/engine/engine.h"
#include "server/rpc/messages.h"

namespace quantd {
namespace {

// gRPC's default limit, which most clients keep to.
constexpr int64_t kUsualMessageBytes = 4 * kMiB;
// What gRPC's flow control lets a fast sender put into a stream that is not being read.
constexpr int64_t kStreamBufferBytes = 12 * kMiB;

class RunReactor final : public CallReactor {
 public:
  RunReactor(Engine& engine, Gate& gate, grpc::CallbackServerContext& context)
      : CallReactor(gate, context, "Run"), engine_(engine) {}

 private:
  absl::Status Advance() override {
    if (const std::optional<grpc::ByteBuffer> message = TakeMessage())
      QUANTD_RETURN_IF_ERROR(Receive(*message));
    const bool closed = got_last_ || input_ended();
    if (job_ == nullptr) {
      if (closed) return Invalid("the stream has no message; send one with a call");
      Read();
      return absl::OkStatus();
    }
    if (job_->queued()) return absl::OkStatus();
    for (TensorChunk& chunk : std::exchange(unfed_, {}))
      QUANTD_RETURN_IF_ERROR(job_->Feed(chunk.tensor, std::move(chunk.data)));
    if (closed) QUANTD_RETURN_IF_ERROR(job_->CloseInput());

    std::optional<grpc::ByteBuffer> reply;
    if (!sent_summary_ && can_write()) {
      QUANTD_ASSIGN_OR_RETURN(reply, NextReply());
    }
    // Only the end of the input shows that no surplus bytes follow.
    if (sent_summary_ && closed) {
      Succeed(std::move(reply));
      return absl::OkStatus();
    }
    if (reply) Write(*std::move(reply));
    if (!closed && job_->wants_input()) Read();
    return absl::OkStatus();
  }

  Awaiting awaiting() const override {
    if (job_ == nullptr) return Awaiting::kCaller;
    if (job_->queued()) return Awaiting::kMemory;
    return job_->computing() ? Awaiting::kWork : Awaiting::kCaller;
  }

  void Release() override {
    if (job_ != nullptr) record().devices = job_->devices_used();
    unfed_.clear();
    unsent_.clear();
    job_.reset();
  }

  absl::Status Receive(const grpc::ByteBuffer& message) {
    v1::RunRequest head;
    QUANTD_ASSIGN_OR_RETURN(unfed_, DecodeFrame(message, head));
    got_last_ = head.last();
    if (head.has_call() == (job_ != nullptr)) {
      return Invalid("%s; set call in the first message of a stream, and in no other",
                     job_ ? "a later message has a call" : "the first message has no call");
    }
    return head.has_call() ? StartJob(head.call()) : absl::OkStatus();
  }

  absl::Status StartJob(const v1::Call& call) {
    for (const Op& op : engine_.registry().ops()) {
      if (op.schema.name == call.op()) record().op = op.schema.name;
    }
    QUANTD_ASSIGN_OR_RETURN(const Request request, FromProto(call));
    JobOptions options = {.device = call.device(),
                          .on_progress = Waker(),
                          .intake = {kUsualMessageBytes, kStreamBufferBytes, record().bytes_in},
                          .may_queue = true};
    QUANTD_ASSIGN_OR_RETURN(job_, engine_.Start(request, std::move(options)));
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

  absl::StatusOr<std::optional<grpc::ByteBuffer>> NextReply() {
    QUANTD_ASSIGN_OR_RETURN(const std::vector<TensorChunk> chunks, TakeChunks());
    const bool is_last = job_->done() && UnsentBytes() == 0;
    // A caller with input left may be waiting for the plan. Any other gets it with the first
    // result.
    const bool plan_is_due = !sent_plan_ && !job_->has_all_input();
    if (chunks.empty() && !is_last && !plan_is_due) return std::nullopt;

    v1::RunResponse head;
    if (!std::exchange(sent_plan_, true)) *head.mutable_plan() = ToProto(job_->planned());
    if (is_last) {
      v1::Summary& summary = *head.mutable_summary();
      for (const std::string& device : job_->devices_used()) summary.add_devices(device);
      summary.set_seconds(absl::ToDoubleSeconds(Age()));
      summary.set_request_id(record().id);
      sent_summary_ = true;
    }
    return EncodeFrame(head, chunks);
  }

  Engine& engine_;
  std::unique_ptr<Job> job_;
  std::vector<TensorChunk> unfed_;   // The first message's, while the job is queued.
  std::vector<TensorChunk> unsent_;  // One for each output.
  bool got_last_ = false;
  bool sent_plan_ = false;
  bool sent_summary_ = false;
};

}  // namespace

RawReactor* StartRunReactor(Engine& engine, Gate& gate, grpc::CallbackServerContext& context) {
  return std::make_shared<RunReactor>(engine, gate, context)->Begin();
}

}  // namespace quantd
