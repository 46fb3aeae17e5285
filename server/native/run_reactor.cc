#include "server/native/run_reactor.h"

#include <algorithm>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "base/errors.h"
#include "base/status_macros.h"
#include "runtime/engine.h"
#include "server/native/outbox.h"
#include "server/shared_memory/regions.h"
#include "transport/convert.h"
#include "transport/descriptions.h"
#include "transport/frame.h"

namespace quantd {
namespace {

// gRPC's default limit, which most clients keep to.
constexpr int64_t kUsualMessageBytes = 4 * kMiB;
constexpr int64_t kUsualRingBytes = 8 * kMiB;

class RunReactor final : public CallReactor {
 public:
  RunReactor(Engine& engine, const Regions& regions, Gate& gate,
             grpc::CallbackServerContext& context)
      : CallReactor(gate, context, "Run"), engine_(engine), regions_(regions) {}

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
    QUANTD_RETURN_IF_ERROR(Feed());

    std::optional<grpc::ByteBuffer> reply;
    if (!sent_summary_ && can_write()) {
      QUANTD_ASSIGN_OR_RETURN(reply, NextReply());
    }
    if (closed && !unfed_) QUANTD_RETURN_IF_ERROR(job_->CloseInput());
    // Only the end of the input shows that no surplus bytes follow.
    if (sent_summary_ && closed) {
      Succeed(reply);
      return absl::OkStatus();
    }
    if (reply) Write(*reply);
    if (!closed && !unfed_ && job_->wants_input()) Read();
    return absl::OkStatus();
  }

  Awaiting awaiting() const override {
    if (job_ == nullptr) return Awaiting::kCaller;
    if (job_->queued()) return Awaiting::kMemory;
    return job_->computing() ? Awaiting::kWork : Awaiting::kCaller;
  }

  void Release() override {
    if (job_ != nullptr) record().devices = job_->devices_used();
    unfed_.reset();
    shared_bytes_ = {};
    outbox_ = {};
    job_.reset();
  }

  absl::Status Receive(const grpc::ByteBuffer& message) {
    v1::RunRequest head;
    QUANTD_RETURN_IF_ERROR(unfed_.emplace(message).ReadHead(head));
    got_last_ = head.last();
    if (head.has_call() == (job_ != nullptr)) {
      return Invalid("%s; set call in the first message of a stream, and in no other",
                     job_ ? "a later message has a call" : "the first message has no call");
    }
    if (head.has_destination())
      QUANTD_RETURN_IF_ERROR(SetDestination(FromProto(head.destination())));
    if (head.has_call()) QUANTD_RETURN_IF_ERROR(StartJob(head.call()));
    // A large destination that never goes round is no ring, but the caller's array itself.
    const int64_t first_output = job_->planned().plan.outputs.front().num_bytes();
    if (first_output > kUsualRingBytes && head.destination().size() >= first_output) {
      job_->ExpectLateReader();
      outbox_.ExpectLateReader();
    }
    return absl::OkStatus();
  }

  absl::Status StartJob(const v1::Call& call) {
    for (const Op& op : engine_.registry().ops()) {
      if (op.schema.name == call.op()) record().op = op.schema.name;
    }
    QUANTD_ASSIGN_OR_RETURN(const Request request, FromProto(call));
    JobOptions options = {
        .device = call.device(),
        .on_progress = Waker(),
        .allocate_output = [this](auto... where) { return outbox_.Allocate(where...); },
        .intake = {kUsualMessageBytes, kStreamBufferBytes, record().bytes_in},
        .may_queue = true};
    QUANTD_ASSIGN_OR_RETURN(job_, engine_.Start(request, std::move(options)));
    return absl::OkStatus();
  }

  absl::Status SetDestination(const SharedRange& range) {
    if (std::exchange(has_destination_, true))
      return Invalid("a second message has a destination; set it once");
    QUANTD_ASSIGN_OR_RETURN(Buffer memory, regions_.Resolve(range));
    outbox_.SetDestination(range, std::move(memory));
    return absl::OkStatus();
  }

  // Bytes in a message are here already, so they go to the job at once. Those in shared memory take
  // none of the job's memory, so they wait where they are until it wants them.
  absl::Status Feed() {
    while (unfed_) {
      if (shared_bytes_.size() > 0) {
        if (!job_->wants_input()) break;
        QUANTD_RETURN_IF_ERROR(FeedSharedPiece());
      } else if (unfed_->has_chunk()) {
        QUANTD_RETURN_IF_ERROR(FeedChunk());
      } else {
        unfed_.reset();
      }
    }
    return absl::OkStatus();
  }

  absl::Status FeedChunk() {
    QUANTD_ASSIGN_OR_RETURN(TensorChunk chunk, unfed_->NextChunk());
    if (!chunk.shared) return job_->Feed(chunk.tensor, std::move(chunk.data));
    shared_tensor_ = std::move(chunk.tensor);
    QUANTD_ASSIGN_OR_RETURN(shared_bytes_, regions_.Resolve(*chunk.shared));
    return absl::OkStatus();
  }

  absl::Status FeedSharedPiece() {
    const Buffer piece = shared_bytes_.Slice(0, std::min(shared_bytes_.size(), kFrameBytes));
    shared_bytes_ = shared_bytes_.Slice(piece.size(), shared_bytes_.size() - piece.size());
    CountShared(piece.size(), 0);
    return job_->Feed(shared_tensor_, piece.Share());
  }

  // Takes up to a message's worth. The rest stay in the job's window, and so hold input back.
  absl::Status TakeResults() {
    const std::vector<OutputSchema>& outputs = job_->planned().schema->outputs;
    while (!outbox_.fills_a_message()) {
      QUANTD_ASSIGN_OR_RETURN(const std::optional<Job::Result> result, job_->TakeResult());
      if (!result) break;
      for (size_t i = 0; i < result->size(); ++i) outbox_.Add(outputs[i].name, (*result)[i]);
    }
    return Feed();
  }

  absl::StatusOr<std::optional<grpc::ByteBuffer>> NextReply() {
    QUANTD_RETURN_IF_ERROR(TakeResults());
    if (job_->computing() && !outbox_.is_worth_sending()) return std::nullopt;
    const std::vector<TensorChunk> chunks = outbox_.Take();
    for (const TensorChunk& chunk : chunks) CountShared(0, chunk.shared ? chunk.shared->size : 0);
    const bool is_last = job_->done() && outbox_.empty();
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
  const Regions& regions_;
  std::unique_ptr<Job> job_;
  std::optional<FrameReader> unfed_;  // While the job is queued, or has enough input.
  // What is left to feed of that message's latest chunk, if it lies in shared memory.
  std::string shared_tensor_;
  Buffer shared_bytes_;
  Outbox outbox_;
  bool has_destination_ = false;
  bool got_last_ = false;
  bool sent_plan_ = false;
  bool sent_summary_ = false;
};

}  // namespace

RawReactor* StartRunReactor(Engine& engine, const Regions& regions, Gate& gate,
                            grpc::CallbackServerContext& context) {
  return std::make_shared<RunReactor>(engine, regions, gate, context)->Begin();
}

}  // namespace quantd
