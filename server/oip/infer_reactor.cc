#include "server/oip/infer_reactor.h"

#include <algorithm>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "absl/algorithm/container.h"
#include "base/errors.h"
#include "base/status_macros.h"
#include "base/text.h"
#include "runtime/engine.h"
#include "runtime/input_order.h"
#include "server/oip/infer_messages.h"
#include "server/oip/models.h"

namespace quantd::oip {
namespace {

constexpr int64_t kPieceBytes = kMiB;
constexpr absl::string_view kUseRun =
    "split the tensor, or call quantd.v1.Quantd/Run, which streams any size";

absl::StatusOr<std::vector<InferOutput>> ChooseOutputs(const PlannedRequest& planned,
                                                       const std::vector<std::string>& asked) {
  const std::vector<NamedSpec> all = planned.NamedOutputs();
  std::vector<absl::string_view> names;
  names.reserve(all.size());
  for (const NamedSpec& output : all) names.emplace_back(output.name);
  std::vector<InferOutput> chosen;
  for (const absl::string_view name :
       asked.empty() ? names : std::vector<absl::string_view>(asked.begin(), asked.end())) {
    const size_t index = absl::c_find(names, name) - names.begin();
    if (index == all.size())
      return Invalid("there is no output %s; %s", Quote(name), SuggestName(name, names));
    if (absl::c_count(asked, name) > 1)
      return Invalid("the output %s is asked for twice; ask for it once", name);
    chosen.push_back({all[index], index});
  }
  return chosen;
}

// One share of the budget stands in turn for the largest message, for the actual one with its job
// and its result, and for the result alone.
class InferReactor final : public CallReactor {
 public:
  InferReactor(Engine& engine, Gate& gate, UnreadEstimate& unread,
               grpc::CallbackServerContext& context)
      : CallReactor(gate, context, "ModelInfer"),
        engine_(engine),
        gate_(gate),
        unread_(unread),
        largest_message_(gate.limits().max_message_bytes) {}

 private:
  absl::Status Advance() override {
    if (job_ == nullptr) QUANTD_RETURN_IF_ERROR(Receive());
    if (job_ == nullptr || job_->queued()) return absl::OkStatus();
    while (true) {
      QUANTD_RETURN_IF_ERROR(Feed());
      QUANTD_ASSIGN_OR_RETURN(const std::optional<Job::Result> result, job_->TakeResult());
      if (!result) return job_->done() ? Reply() : absl::OkStatus();
      for (InferOutput& output : outputs_) output.bytes.Append((*result)[output.index].Share());
    }
  }

  Awaiting awaiting() const override {
    if (share_ != nullptr && share_->queued()) return Awaiting::kMemory;
    return job_ == nullptr ? Awaiting::kCaller : Awaiting::kWork;
  }

  void Release() override {
    if (job_ != nullptr) record().devices = job_->devices_used();
    request_ = {};
    outputs_.clear();
    job_.reset();
    share_.reset();
  }

  int64_t UnreadBytes() const { return unread_.Bytes(Age(), gate_.Now()); }

  absl::Status Receive() {
    if (share_ == nullptr) {
      // With more of a small budget, one slow caller would stop all others.
      const int64_t bytes = std::min(largest_message_, engine_.budget().total_bytes() / 2);
      share_ = std::make_shared<Reservation>(engine_.budget());
      QUANTD_RETURN_IF_ERROR(share_->Acquire(bytes, UnreadBytes(), Waker()));
    }
    if (share_->queued()) return share_->Hold(UnreadBytes());
    if (const std::optional<grpc::ByteBuffer> message = TakeMessage()) return StartJob(*message);
    if (input_ended()) return Invalid("the call has no message; send one");
    Read();
    return absl::OkStatus();
  }

  absl::Status StartJob(const grpc::ByteBuffer& message) {
    unread_.NoteMessage(record().bytes_in, gate_.Now());
    QUANTD_ASSIGN_OR_RETURN(request_, DecodeInferRequest(message));
    QUANTD_ASSIGN_OR_RETURN(const OpSchema* const schema,
                            FindModel(engine_.registry(), request_.call.op, request_.version));
    record().op = schema->name;
    QUANTD_ASSIGN_OR_RETURN(PlannedRequest planned, engine_.registry().PlanRequest(request_.call));
    QUANTD_ASSIGN_OR_RETURN(outputs_, ChooseOutputs(planned, request_.outputs));
    for (const InferOutput& output : outputs_) result_bytes_ += output.declared.spec.num_bytes();
    if (result_bytes_ > largest_message_) {
      return absl::ResourceExhaustedError(absl::StrFormat(
          "%s: the result has %s, but a message may have at most %s; %s", schema->name,
          FormatBytes(result_bytes_), FormatBytes(largest_message_), kUseRun));
    }
    JobOptions options = {.device = request_.device,
                          .on_progress = Waker(),
                          .intake = {.message_bytes = kPieceBytes * std::ssize(request_.sources)},
                          .may_queue = true,
                          .share = share_,
                          .adapter_bytes = record().bytes_in + result_bytes_};
    absl::StatusOr<std::unique_ptr<Job>> job =
        engine_.Start(request_.call, std::move(planned), std::move(options));
    if (absl::IsResourceExhausted(job.status()))
      return absl::ResourceExhaustedError(absl::StrCat(job.status().message(), "; ", kUseRun));
    QUANTD_ASSIGN_OR_RETURN(job_, std::move(job));
    job_->ExpectLateReader();
    order_.emplace(request_.call.inputs, kPieceBytes).SetSliced(job_->planned().plan.sliced_inputs);
    return absl::OkStatus();
  }

  absl::Status Feed() {
    for (auto piece = order_->Next(); piece && job_->wants_input(); piece = order_->Next()) {
      order_->Take(*piece);
      QUANTD_ASSIGN_OR_RETURN(absl::Cord bytes, request_.sources[piece->input].Take(piece->size));
      QUANTD_RETURN_IF_ERROR(job_->Feed(request_.call.inputs[piece->input].name, std::move(bytes)));
    }
    return absl::OkStatus();
  }

  absl::Status Reply() {
    record().devices = job_->devices_used();
    grpc::ByteBuffer reply = EncodeInferResponse(request_, record(), outputs_);
    job_.reset();
    QUANTD_RETURN_IF_ERROR(share_->Resize(result_bytes_));
    share_of_reply_ = std::move(share_);
    Succeed(reply);
    return absl::OkStatus();
  }

  Engine& engine_;
  const Gate& gate_;
  UnreadEstimate& unread_;
  const int64_t largest_message_;
  std::shared_ptr<Reservation> share_;
  std::shared_ptr<Reservation> share_of_reply_;  // Outlasts Release, as the reply does.
  InferRequest request_;
  std::optional<InputOrder> order_;
  std::vector<InferOutput> outputs_;
  int64_t result_bytes_ = 0;
  std::unique_ptr<Job> job_;
};

}  // namespace

RawReactor* StartInferReactor(Engine& engine, Gate& gate, UnreadEstimate& unread,
                              grpc::CallbackServerContext& context) {
  return std::make_shared<InferReactor>(engine, gate, unread, context)->Begin();
}

}  // namespace quantd::oip
