#include "client/cpp/run_stream.h"

#include <optional>
#include <utility>

#include "base/status_macros.h"
#include "base/text.h"
#include "grpcpp/channel.h"
#include "grpcpp/generic/generic_stub.h"
#include "runtime/input_order.h"
#include "transport/convert.h"
#include "transport/frame.h"

namespace quantd {
namespace {

constexpr const char* kRunMethod = "/quantd.v1.Quantd/Run";

class Stream {
 public:
  Stream(std::shared_ptr<grpc::Channel> channel, grpc::ClientContext& context,
         const std::vector<Input>& inputs, Receiver& receiver, RegionPool* regions)
      : context_(context),
        stub_(std::move(channel)),
        inputs_(inputs),
        order_(inputs, kFrameBytes),
        receiver_(receiver),
        regions_(regions) {}

  Attempt Run(v1::RunRequest& head) {
    // A small call is one message. A large one waits for the plan, which says what to send first.
    absl::StatusOr<std::vector<TensorChunk>> chunks = std::vector<TensorChunk>();
    if (order_.remaining_bytes() <= kFrameBytes) chunks = NextChunks();
    if (!chunks.ok()) return {chunks.status()};
    // Corked, the call starts with its first write, and StartCall queues no event.
    context_.set_initial_metadata_corked(true);
    call_ = stub_.PrepareCall(&context_, kRunMethod, &queue_);
    call_->StartCall(nullptr);
    Write(head, *chunks);
    Read();

    absl::Status failure;
    while (reading_ || writing_) {
      const bool ok = AwaitEvent();
      if (!failure.ok()) continue;
      failure = Advance(ok);
      if (!failure.ok()) context_.TryCancel();
    }
    grpc::Status outcome;
    call_->Finish(&outcome, &reading_);
    AwaitEvent();
    // A reader's or a sink's error is final, whatever its code.
    if (!failure.ok()) return {failure};
    if (outcome.ok() && rings_) regions_->Return(std::move(*rings_).TakeRegion());
    if (outcome.ok()) return {receiver_.Close()};
    const absl::Status status = OutcomeOf(outcome, context_);
    // This client's own idle regions may be what keeps the server busy.
    if (absl::IsUnavailable(status) && regions_ != nullptr) regions_->Clear();
    return {status, absl::IsUnavailable(status) && receiver_.Rewind()};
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
      QUANTD_RETURN_IF_ERROR(receiver_.Receive(message, rings_ ? &*rings_ : nullptr));
    }
    if (broken_ || writing_ || receiver_.plan() == nullptr || order_.remaining_bytes() == 0)
      return absl::OkStatus();
    v1::RunRequest head;
    if (!std::exchange(follows_plan_, true)) {
      order_.SetSliced(receiver_.plan()->sliced_inputs());
      if (regions_ != nullptr) rings_ = Rings::For(*receiver_.plan(), inputs_, *regions_);
      if (rings_) *head.mutable_destination() = ToProto(rings_->destination());
    }
    if (rings_ && !rings_->HasRoom(receiver_.received())) return absl::OkStatus();
    QUANTD_ASSIGN_OR_RETURN(std::vector<TensorChunk> chunks, NextChunks());
    if (rings_) {
      for (TensorChunk& chunk : chunks) rings_->Share(chunk);
    }
    Write(head, chunks);
    return absl::OkStatus();
  }

  // Reads a message's worth. Chunks of one size line up with the server's slabs and a file's pages.
  absl::StatusOr<std::vector<TensorChunk>> NextChunks() {
    std::vector<TensorChunk> chunks;
    int64_t room = kFrameBytes;
    for (auto piece = order_.Next(); piece && piece->size <= room; piece = order_.Next()) {
      const Input& input = inputs_[piece->input];
      QUANTD_ASSIGN_OR_RETURN(absl::Cord bytes, input.Read(piece->offset, piece->size));
      chunks.push_back({Printable(input.name), std::move(bytes)});
      order_.Take(*piece);
      room -= piece->size;
    }
    return chunks;
  }

  void Read() {
    reading_ = true;
    call_->Read(&incoming_, &reading_);
  }

  void Write(v1::RunRequest& head, const std::vector<TensorChunk>& chunks) {
    writing_ = true;
    head.set_last(order_.remaining_bytes() == 0);
    grpc::WriteOptions options;
    if (head.last()) options.set_last_message();
    call_->Write(EncodeFrame(head, chunks), options, &writing_);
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
  bool follows_plan_ = false;
  const std::vector<Input>& inputs_;
  InputOrder order_;
  Receiver& receiver_;
  RegionPool* const regions_;
  std::optional<Rings> rings_;
};

}  // namespace

Attempt RunStream(std::shared_ptr<grpc::Channel> channel, grpc::ClientContext& context,
                  v1::RunRequest& head, const std::vector<Input>& inputs, Receiver& receiver,
                  RegionPool* regions) {
  return Stream(std::move(channel), context, inputs, receiver, regions).Run(head);
}

}  // namespace quantd
