#include "runtime/local_executor.h"

#include <algorithm>
#include <condition_variable>
#include <mutex>
#include <optional>
#include <utility>

#include "absl/time/clock.h"
#include "base/log.h"
#include "base/status_macros.h"
#include "base/text.h"
#include "device/discover.h"
#include "runtime/engine.h"
#include "runtime/input_order.h"
#include "runtime/self_test/self_test.h"

namespace quantd {
namespace {

// Readers are asked for as much as a slab takes.
constexpr int64_t kPieceBytes = kMiB;

Request RequestOf(const Call& call) {
  Request request = {.op = call.op, .attributes = call.attributes};
  for (const Input& input : call.inputs) request.inputs.push_back({input.name, input.spec});
  return request;
}

// Lets a thread wait for a job's progress. It waits in its destructor until the job's last slab has
// ended, because a slab may refer to the caller's memory.
class Waiter {
 public:
  ~Waiter() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this] { return !is_lent_; });
  }

  // For JobOptions::on_progress, of which each running slab holds a share.
  std::function<void()> Lend() {
    is_lent_ = true;
    const std::shared_ptr<Waiter> lent(this,
                                       [](Waiter* self) { self->Set(self->is_lent_, false); });
    return [lent] { lent->Set(lent->has_progressed_, true); };
  }

  void Wait(absl::Time deadline) {
    constexpr absl::Duration kLongestWait = absl::Hours(1);  // Within the range of any clock.
    std::unique_lock lock(mutex_);
    changed_.wait_for(lock,
                      absl::ToChronoNanoseconds(std::min(deadline - absl::Now(), kLongestWait)),
                      [this] { return has_progressed_; });
    has_progressed_ = false;
  }

 private:
  void Set(bool& flag, bool value) {
    const std::lock_guard lock(mutex_);
    flag = value;
    changed_.notify_one();
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  bool has_progressed_ = false;
  bool is_lent_ = false;
};

// Drives one job from a call's readers to its sink, on the calling thread.
class Pump {
 public:
  Pump(const Call& call, Job& job, OutputSink& sink)
      : call_(call),
        job_(job),
        sink_(sink),
        order_(call.inputs, kPieceBytes),
        written_(job.planned().plan.outputs.size()) {
    order_.SetSliced(job.planned().plan.sliced_inputs);
  }

  // Moves one result out or one piece in. Returns false if neither can move now.
  absl::StatusOr<bool> Step() {
    if (job_.queued()) return false;
    QUANTD_ASSIGN_OR_RETURN(const std::optional<Job::Result> result, job_.TakeResult());
    if (result) {
      QUANTD_RETURN_IF_ERROR(Write(*result));
      return true;
    }
    const std::optional<InputOrder::Piece> piece = order_.Next();
    if (!piece || !job_.wants_input()) return false;
    order_.Take(*piece);
    const Input& input = call_.inputs[piece->input];
    QUANTD_ASSIGN_OR_RETURN(absl::Cord bytes, input.Read(piece->offset, piece->size));
    QUANTD_RETURN_IF_ERROR(job_.Feed(input.name, std::move(bytes)));
    return true;
  }

 private:
  absl::Status Write(const Job::Result& result) {
    for (size_t i = 0; i < result.size(); ++i) {
      if (result[i].size() == 0) continue;
      QUANTD_RETURN_IF_ERROR(sink_.Write(i, written_[i], result[i].Share()));
      written_[i] += result[i].size();
    }
    return absl::OkStatus();
  }

  const Call& call_;
  Job& job_;
  OutputSink& sink_;
  InputOrder order_;
  std::vector<int64_t> written_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Engine>> OpenEngine(const RuntimeOptions& options) {
  QUANTD_ASSIGN_OR_RETURN(Devices devices, OpenDevices(options.devices, options.threads));
  EngineOptions engine_options = {
      .pool = {.examiner = AdmissionSelfTest, .library_examiner = LibrarySelfTest}};
  if (options.memory_budget > 0) engine_options.memory_budget = options.memory_budget;
  Log(LogLevel::kInfo, "the memory budget is %s", FormatBytes(engine_options.memory_budget));
  return std::make_unique<Engine>(std::move(devices), engine_options);
}

absl::StatusOr<LocalExecutor> LocalExecutor::Open(const RuntimeOptions& options) {
  QUANTD_ASSIGN_OR_RETURN(std::unique_ptr<Engine> engine, OpenEngine(options));
  return LocalExecutor(std::move(engine));
}

absl::StatusOr<RunSummary> LocalExecutor::Run(const Call& call, OutputSink& sink) const {
  const absl::Time start = absl::Now();
  const absl::Time deadline = start + call.timeout;
  Waiter waiter;
  JobOptions options = {
      .device = call.device,
      .on_progress = waiter.Lend(),
      .intake = {.message_bytes = kPieceBytes * std::ssize(call.inputs), .is_unread = true},
      .may_queue = true};
  QUANTD_ASSIGN_OR_RETURN(const std::unique_ptr<Job> job,
                          engine_->Start(RequestOf(call), std::move(options)));
  QUANTD_RETURN_IF_ERROR(sink.Open(job->planned().NamedOutputs()));
  Pump pump(call, *job, sink);
  do {
    if (absl::Now() >= deadline)
      return absl::DeadlineExceededError("the call's timeout has passed");
    QUANTD_ASSIGN_OR_RETURN(const bool has_moved, pump.Step());
    if (!has_moved && (job->queued() || !job->done())) waiter.Wait(deadline);
  } while (job->queued() || !job->done());
  return RunSummary{job->devices_used(), absl::Now() - start};
}

absl::StatusOr<std::vector<NamedSpec>> LocalExecutor::Infer(const Call& call) const {
  QUANTD_ASSIGN_OR_RETURN(const PlannedRequest planned,
                          engine_->registry().PlanRequest(RequestOf(call)));
  QUANTD_RETURN_IF_ERROR(engine_->pool().CheckPin(call.device));
  return planned.NamedOutputs();
}

}  // namespace quantd
