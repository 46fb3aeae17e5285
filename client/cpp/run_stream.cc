#include "client/cpp/run_stream.h"

#include <optional>
#include <utility>

#include "absl/algorithm/container.h"
#include "base/status_macros.h"
#include "base/text.h"
#include "client/cpp/feeder.h"
#include "grpcpp/channel.h"
#include "grpcpp/generic/generic_stub.h"
#include "proto/convert.h"
#include "proto/frame.h"

namespace quantd {
namespace {

constexpr const char* kRunMethod = "/quantd.v1.Quantd/Run";

absl::Status ServerFault(absl::string_view what) {
  return absl::InternalError(absl::StrCat("the server broke the protocol: ", what));
}

// Checks the replies against their plan, and passes them to the sink.
class Receiver {
 public:
  explicit Receiver(OutputSink& sink) : sink_(sink) {}

  bool has_plan() const { return has_plan_; }

  absl::Status Open(const v1::Plan& plan) {
    absl::StatusOr<std::vector<NamedSpec>> outputs = FromProto(plan.outputs());
    if (std::exchange(has_plan_, true) || !outputs.ok()) return ServerFault("an unexpected plan");
    outputs_ = *std::move(outputs);
    for (const auto& [name, spec] : outputs_) {
      if (!CheckSpec(name, spec).ok()) return ServerFault("an impossible shape for " + Quote(name));
    }
    received_.resize(outputs_.size());
    return sink_.Open(outputs_);
  }

  absl::Status Write(TensorChunk chunk) {
    const size_t i =
        absl::c_find_if(outputs_,
                        [&](const NamedSpec& output) { return output.name == chunk.tensor; }) -
        outputs_.begin();
    const auto size = static_cast<int64_t>(chunk.data.size());
    if (i == outputs_.size() || size > outputs_[i].spec.num_bytes() - received_[i]) {
      return ServerFault("unplanned bytes of " + Quote(chunk.tensor));
    }
    return sink_.Write(i, std::exchange(received_[i], received_[i] + size), std::move(chunk.data));
  }

  void Summarize(const v1::Summary& summary) {
    summary_ = {{summary.devices().begin(), summary.devices().end()},
                absl::Seconds(summary.seconds())};
  }

  absl::StatusOr<RunSummary> Close() const {
    for (size_t i = 0; i < outputs_.size(); ++i) {
      if (received_[i] < outputs_[i].spec.num_bytes())
        return ServerFault("too few bytes of " + Quote(outputs_[i].name));
    }
    if (!has_plan_ || !summary_) return ServerFault("no plan or no summary");
    return *summary_;
  }

 private:
  OutputSink& sink_;
  bool has_plan_ = false;
  std::vector<NamedSpec> outputs_;
  std::vector<int64_t> received_;
  std::optional<RunSummary> summary_;
};

class Stream {
 public:
  Stream(std::shared_ptr<grpc::Channel> channel, grpc::ClientContext& context, const Call& call,
         OutputSink& sink)
      : context_(context), stub_(std::move(channel)), feeder_(call.inputs), receiver_(sink) {}

  absl::StatusOr<RunSummary> Run(const v1::RunRequest& head) {
    // A small call is one message. A large one waits for the plan, which says what to send first.
    std::vector<TensorChunk> chunks;
    if (feeder_.remaining_bytes() <= kFrameBytes) {
      QUANTD_ASSIGN_OR_RETURN(chunks, feeder_.Next());
    }
    // Corked, the call starts with its first write, and StartCall queues no event.
    context_.set_initial_metadata_corked(true);
    call_ = stub_.PrepareCall(&context_, kRunMethod, &queue_);
    call_->StartCall(nullptr);
    Write(EncodeFrame(head, chunks));
    Read();

    absl::Status failure;
    while (reading_ || writing_) {
      const bool ok = AwaitEvent();
      if (!failure.ok()) continue;
      failure = Advance(ok);
      if (!failure.ok()) context_.TryCancel();
    }
    grpc::Status status;
    call_->Finish(&status, &reading_);
    AwaitEvent();
    QUANTD_RETURN_IF_ERROR(failure);
    QUANTD_RETURN_IF_ERROR(FromGrpc(status));
    return receiver_.Close();
  }

 private:
  // Each operation's tag is the flag that says that it is outstanding. Returns whether it
  // succeeded.
  bool AwaitEvent() {
    void* tag = nullptr;
    bool ok = false;
    queue_.Next(&tag, &ok);
    *static_cast<bool*>(tag) = false;
    last_event_was_read_ = tag == &reading_;
    return ok;
  }

  absl::Status Advance(bool ok) {
    // After a failed write, the reads still lead to the server's status.
    broken_ |= !ok;
    if (ok && last_event_was_read_) {
      grpc::ByteBuffer message;
      message.Swap(&incoming_);
      Read();
      QUANTD_RETURN_IF_ERROR(Receive(message));
    }
    if (broken_ || writing_ || !receiver_.has_plan() || feeder_.remaining_bytes() == 0)
      return absl::OkStatus();
    QUANTD_ASSIGN_OR_RETURN(const std::vector<TensorChunk> chunks, feeder_.Next());
    Write(EncodeFrame(v1::RunRequest(), chunks));
    return absl::OkStatus();
  }

  absl::Status Receive(const grpc::ByteBuffer& message) {
    v1::RunResponse head;
    absl::StatusOr<std::vector<TensorChunk>> chunks = DecodeFrame(message, head);
    if (!chunks.ok()) return ServerFault(chunks.status().message());
    if (head.has_plan()) {
      feeder_.Follow(head.plan());
      QUANTD_RETURN_IF_ERROR(receiver_.Open(head.plan()));
    }
    for (TensorChunk& chunk : *chunks) QUANTD_RETURN_IF_ERROR(receiver_.Write(std::move(chunk)));
    if (head.has_summary()) receiver_.Summarize(head.summary());
    return absl::OkStatus();
  }

  void Read() {
    reading_ = true;
    call_->Read(&incoming_, &reading_);
  }

  void Write(const grpc::ByteBuffer& message) {
    writing_ = true;
    grpc::WriteOptions options;
    if (feeder_.remaining_bytes() == 0) options.set_last_message();
    call_->Write(message, options, &writing_);
  }

  grpc::ClientContext& context_;
  grpc::GenericStub stub_;
  grpc::CompletionQueue queue_;
  std::unique_ptr<grpc::GenericClientAsyncReaderWriter> call_;
  grpc::ByteBuffer incoming_;
  bool reading_ = false;
  bool writing_ = false;
  bool last_event_was_read_ = false;
  bool broken_ = false;
  Feeder feeder_;
  Receiver receiver_;
};

}  // namespace

absl::StatusOr<RunSummary> RunStream(std::shared_ptr<grpc::Channel> channel,
                                     grpc::ClientContext& context, const v1::RunRequest& head,
                                     const Call& call, OutputSink& sink) {
  return Stream(std::move(channel), context, call, sink).Run(head);
}

}  // namespace quantd
