#include "runtime/pool/member.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "base/errors.h"
#include "base/log.h"
#include "base/status_macros.h"
#include "device/quant_matmul.h"

namespace quantd {
namespace {

std::string Withdrawal(const std::string& kind, const absl::Status& verdict) {
  return absl::StrCat("withdrawn from '", kind, "' by its self-test: ", verdict.message());
}

absl::Status Quarantined(const absl::Status& fault) {
  return absl::UnavailableError(absl::StrCat("quarantined: ", fault.message()));
}

}  // namespace

Member::Member(std::unique_ptr<Device> device, Examiner examiner, Examiner library_examiner,
               std::function<void()> on_quarantine)
    : device_(std::move(device)),
      examiner_(std::move(examiner)),
      library_examiner_(std::move(library_examiner)),
      on_quarantine_(std::move(on_quarantine)) {}

bool Member::quarantined() const {
  const std::lock_guard lock(mutex_);
  return !fault_.ok();
}

DeviceReport Member::Report() const {
  DeviceReport report = {.info = info(),
                         .slabs_in_flight = in_flight_,
                         .slabs_done = done_,
                         .memory = device_->memory_use()};
  const std::lock_guard lock(mutex_);
  report.quarantined = !fault_.ok();
  if (report.quarantined) report.problems.emplace_back(Quarantined(fault_).message());
  for (const auto& [kind, finding] : findings_) {
    if (!finding.verdict.ok()) report.problems.push_back(Withdrawal(kind, finding.verdict));
  }
  return report;
}

absl::Status Member::Accepts(const Launch& launch) const {
  // Even a claim may load the libraries.
  if (IsUnexaminedFor(launch)) return absl::OkStatus();
  QUANTD_RETURN_IF_ERROR(device_->Claim(launch));
  if (!is_accelerator()) return absl::OkStatus();
  const std::string kind = launch.computation.kind();
  const std::lock_guard lock(mutex_);
  const auto finding = findings_.find(kind);
  if (finding == findings_.end()) {
    if (!examiner_) return absl::OkStatus();
    if (!fault_.ok()) return Quarantined(fault_);
    return absl::UnimplementedError(absl::StrCat("its self-test did not cover '", kind, "'"));
  }
  const absl::Status& verdict = finding->second.verdict;
  return verdict.ok() ? verdict : absl::UnimplementedError(Withdrawal(kind, verdict));
}

bool Member::NeedsLibraries(const Launch& launch) {
  return launch.partition.is_long || launch.computation.If<QuantMatmul>() != nullptr;
}

bool Member::IsUnexaminedFor(const Launch& launch) const {
  return NeedsLibraries(launch) && library_examiner_ && !are_libraries_examined_;
}

void Member::ExamineLibraries(Kernel::Done done) {
  const std::lock_guard lock(mutex_);
  if (!examining_) examining_.emplace(1);
  examining_->Schedule([this, done = std::move(done)](int /*worker*/) {
    const absl::Status status =
        are_libraries_examined_ ? absl::OkStatus() : Examine(library_examiner_).status();
    if (status.ok()) are_libraries_examined_ = true;
    done(status);
  });
}

absl::StatusOr<Member::Epoch> Member::BeginSlab() {
  const std::lock_guard lock(mutex_);
  if (!fault_.ok()) return Quarantined(fault_);
  ++in_flight_;
  return epoch_;
}

void Member::EndSlab(const absl::Status& outcome) {
  if (outcome.ok()) ++done_;
  if (IsFault(outcome)) Quarantine(outcome);
  --in_flight_;
}

void Member::Quarantine(const absl::Status& fault) {
  {
    const std::lock_guard lock(mutex_);
    if (!std::exchange(fault_, Unshared(fault)).ok()) return;
    ++epoch_;
  }
  Log(LogLevel::kError, "%s is quarantined: %s", info().name, fault.message());
  on_quarantine_();
}

void Member::Record(const Findings& findings) {
  const std::lock_guard lock(mutex_);
  for (const auto& [kind, finding] : findings) {
    // A wrong answer is not forgiven, since a device that is right only at times is of no use.
    if (absl::IsDataLoss(findings_[kind].verdict)) continue;
    findings_[kind] = finding;
    if (finding.verdict.ok()) continue;
    ++epoch_;
    Log(LogLevel::kError, "%s is %s", info().name, Withdrawal(kind, finding.verdict));
  }
}

void Member::Admit() {
  const absl::StatusOr<Findings> findings = examiner_ ? examiner_(*device_) : Findings();
  if (!findings.ok()) return Quarantine(findings.status());
  Record(*findings);
  are_libraries_examined_ = false;
  Log(LogLevel::kInfo, "%s is ready (%s)", info().name, info().description);
  const std::lock_guard lock(mutex_);
  fault_ = absl::OkStatus();
}

absl::StatusOr<Findings> Member::Examine(const Examiner& examiner) {
  // Counting as a slab keeps a probe from resetting the device meanwhile.
  QUANTD_RETURN_IF_ERROR(BeginSlab().status());
  absl::StatusOr<Findings> findings = examiner(*device_);
  if (findings.ok()) Record(*findings);
  if (IsFault(findings.status()) && !absl::IsCancelled(findings.status()))
    Quarantine(findings.status());
  --in_flight_;
  return findings;
}

void Member::Probe() {
  if (!quarantined() || in_flight_ > 0) return;
  if (const absl::Status reset = device_->Reset(); !reset.ok()) return Quarantine(reset);
  Admit();
}

}  // namespace quantd
