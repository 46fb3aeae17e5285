#include "runtime/pool/placement.h"

#include <tuple>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "base/status_macros.h"

namespace quantd {
namespace {

// A device that has no memory for a slab of this size is better left alone.
constexpr int64_t kSmallestSlabBytes = 64 * kKiB;

// Returns a callback to be called twice, which passes the first error, or OK, on to `done`.
Kernel::Done AfterBoth(Kernel::Done done) {
  struct Both {
    Kernel::Done done;
    std::mutex mutex;
    absl::Status status;
    int remaining = 2;
  };
  return [both = std::make_shared<Both>(std::move(done))](const absl::Status& status) {
    std::unique_lock lock(both->mutex);
    both->status.Update(status);
    if (--both->remaining > 0) return;
    lock.unlock();
    both->done(both->status);
  };
}

}  // namespace

Placement::Placement(std::shared_ptr<const Launch> launch, const std::vector<Member*>& candidates,
                     std::shared_ptr<void> lease)
    : lease_(std::move(lease)), launch_(std::move(launch)) {
  for (Member* member : candidates) candidates_.push_back({.member = member});
  // Staying with one kind of device keeps a tensor's last bits consistent.
  preferred_kind_ = Choose({})->member->info().kind;
}

int64_t Placement::SlabsToFill() const {
  int64_t slabs = 0;
  for (const Candidate& candidate : candidates_) {
    const Member& member = *candidate.member;
    if (member.info().kind == preferred_kind_ && !member.quarantined())
      slabs += member.info().slabs_to_fill;
  }
  return slabs;
}

void Placement::Submit(Slab slab, Kernel::Done done) { Run({std::move(slab), std::move(done)}); }

std::vector<std::string> Placement::devices_used() const {
  const std::lock_guard lock(mutex_);
  std::vector<std::string> names;
  for (const Candidate& candidate : candidates_) {
    if (candidate.used) names.push_back(candidate.member->info().name);
  }
  return names;
}

Placement::Candidate* Placement::Choose(const Attempt& attempt) {
  const auto rank = [this](const Member& member) {
    return std::tuple(member.quarantined(), !member.is_accelerator(),
                      member.info().kind != preferred_kind_, member.load());
  };
  Candidate* best = nullptr;
  for (Candidate& candidate : candidates_) {
    if (absl::c_linear_search(attempt.tried, &candidate)) continue;
    if (best == nullptr || rank(*candidate.member) < rank(*best->member)) best = &candidate;
  }
  return best;
}

absl::StatusOr<std::shared_ptr<Kernel>> Placement::KernelFor(Candidate& candidate,
                                                             Member::Epoch epoch) {
  const std::lock_guard lock(mutex_);
  if (candidate.kernel == nullptr || candidate.epoch != epoch) {
    // A self-test may have withdrawn the device from this launch since it was placed, and work
    // that needs libraries is placed before its self-test.
    if (epoch > 0 || Member::NeedsLibraries(*launch_))
      QUANTD_RETURN_IF_ERROR(candidate.member->Accepts(*launch_));
    QUANTD_ASSIGN_OR_RETURN(candidate.kernel, candidate.member->device().Prepare(launch_));
    candidate.epoch = epoch;
  }
  return candidate.kernel;
}

void Placement::Run(Attempt attempt) {
  if (attempt.slab.is_abandoned()) return attempt.done(absl::CancelledError());
  Candidate* candidate = Choose(attempt);
  if (candidate == nullptr) return attempt.done(attempt.failure);
  if (candidate->member->IsUnexaminedFor(*launch_))
    return RunOnceExamined(std::move(attempt), *candidate);
  const absl::StatusOr<Member::Epoch> epoch = candidate->member->BeginSlab();
  if (!epoch.ok()) return RunElsewhere(std::move(attempt), *candidate, epoch.status());
  const absl::StatusOr<std::shared_ptr<Kernel>> kernel = KernelFor(*candidate, *epoch);
  if (!kernel.ok()) return Finish(std::move(attempt), *candidate, kernel.status());

  // In this order, so that the kernel goes before the placement and its lease do.
  struct Running {
    std::shared_ptr<Placement> placement;
    std::shared_ptr<Kernel> kernel;
    Attempt attempt;
  };
  const auto running = std::make_shared<Running>(shared_from_this(), *kernel, std::move(attempt));
  (*kernel)->Submit(running->attempt.slab, [running, candidate](const absl::Status& outcome) {
    running->placement->Finish(std::move(running->attempt), *candidate, outcome);
  });
}

void Placement::RunOnceExamined(Attempt attempt, Candidate& candidate) {
  candidate.member->ExamineLibraries([self = shared_from_this(), attempt = std::move(attempt),
                                      &candidate](const absl::Status& outcome) mutable {
    if (outcome.ok()) return self->Run(std::move(attempt));
    self->RunElsewhere(std::move(attempt), candidate, outcome);
  });
}

void Placement::Finish(Attempt attempt, Candidate& candidate, const absl::Status& outcome) {
  candidate.member->EndSlab(outcome);
  if (outcome.ok()) {
    {
      const std::lock_guard lock(mutex_);
      candidate.used = true;
    }
    attempt.slab = {};
    return attempt.done(outcome);
  }
  if (absl::IsInvalidArgument(outcome)) return attempt.done(outcome);
  if (absl::IsResourceExhausted(outcome) &&
      attempt.slab.num_units > launch_->partition.UnitsWithin(kSmallestSlabBytes)) {
    return RunInHalves(std::move(attempt));
  }
  RunElsewhere(std::move(attempt), candidate, outcome);
}

void Placement::RunInHalves(Attempt attempt) {
  const Slab whole = std::move(attempt.slab);
  const int64_t half = whole.num_units / 2;
  attempt.done = AfterBoth(std::move(attempt.done));
  attempt.slab = PartOf(whole, launch_->partition, whole.first_unit, half);
  Run(attempt);
  attempt.slab = PartOf(whole, launch_->partition, whole.first_unit + half, whole.num_units - half);
  Run(std::move(attempt));
}

void Placement::RunElsewhere(Attempt attempt, const Candidate& failed,
                             const absl::Status& failure) {
  // A refusal would be the same next time; anything else is worth the caller's retry.
  const bool final = absl::IsUnimplemented(failure) && !absl::IsUnavailable(attempt.failure);
  attempt.failure =
      absl::Status(final ? absl::StatusCode::kFailedPrecondition : absl::StatusCode::kUnavailable,
                   absl::StrCat(attempt.tried.empty() ? "no device could finish the work"
                                                      : attempt.failure.message(),
                                "; ", failed.member->info().name, ": ", failure.message()));
  attempt.tried.push_back(&failed);
  Run(std::move(attempt));
}

}  // namespace quantd
