#include "runtime/pool/pool.h"

#include <algorithm>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "base/status_macros.h"
#include "base/text.h"

namespace quantd {
namespace {

constexpr int kLongestBackoff = 64;

bool Matches(const Member& member, absl::string_view pin) {
  return pin.empty() || pin == member.info().kind || pin == member.info().name;
}

}  // namespace

DevicePool::DevicePool(Devices devices, const PoolOptions& options) {
  const auto wake_watcher = [this] {
    const std::lock_guard lock(mutex_);
    health_changed_.notify_all();
  };
  for (std::unique_ptr<Device>& device : devices) {
    // The CPU is what the others are examined against.
    const PoolOptions own = device->info().kind == "cpu" ? PoolOptions() : options;
    members_.push_back(std::make_unique<Member>(std::move(device), own.examiner,
                                                own.library_examiner, wake_watcher));
  }
  {
    std::vector<std::jthread> examinations;
    examinations.reserve(members_.size());
    for (const auto& member : members_) examinations.emplace_back(&Member::Admit, member.get());
  }
  watcher_ = std::thread(&DevicePool::Watch, this, options.probe_delay);
}

DevicePool::~DevicePool() {
  {
    std::unique_lock lock(mutex_);
    stopping_ = true;
    health_changed_.notify_all();
    lease_returned_.wait(lock, [this] { return leases_ == 0; });
  }
  watcher_.join();
}

absl::Status DevicePool::CheckPin(absl::string_view pin) const {
  std::vector<absl::string_view> names;
  for (const auto& member : members_) {
    if (Matches(*member, pin)) return absl::OkStatus();
    names.push_back(member->info().name);
  }
  return absl::FailedPreconditionError(absl::StrFormat(
      "device is %s, but this server has no such device; %s", Quote(pin), SuggestName(pin, names)));
}

absl::StatusOr<std::shared_ptr<Placement>> DevicePool::Place(std::shared_ptr<const Launch> launch,
                                                             absl::string_view pin) {
  QUANTD_RETURN_IF_ERROR(CheckPin(pin));
  std::vector<Member*> candidates;
  std::string reasons;
  absl::StatusCode code = absl::StatusCode::kFailedPrecondition;
  for (const auto& member : members_) {
    if (!Matches(*member, pin)) continue;
    const absl::Status accepted = member->Accepts(*launch);
    if (accepted.ok()) {
      candidates.push_back(member.get());
      continue;
    }
    if (absl::IsUnavailable(accepted)) code = absl::StatusCode::kUnavailable;
    absl::StrAppend(&reasons, member->info().name, ": ", accepted.message(), "; ");
  }
  if (!candidates.empty())
    return std::make_shared<Placement>(std::move(launch), candidates, Lease());
  return absl::Status(code,
                      absl::StrCat("no device can run this; ", reasons,
                                   pin.empty() ? "start the server with the cpu device too"
                                               : "leave the device unpinned to run it elsewhere"));
}

std::vector<DeviceReport> DevicePool::Report() const {
  std::vector<DeviceReport> reports;
  reports.reserve(members_.size());
  for (const auto& member : members_) reports.push_back(member->Report());
  return reports;
}

absl::StatusOr<std::vector<Examination>> DevicePool::Examine(absl::string_view pin,
                                                             const Examiner& examiner) {
  QUANTD_RETURN_IF_ERROR(CheckPin(pin));
  const std::unique_lock lock(examination_mutex_, std::try_to_lock);
  if (!lock)
    return absl::UnavailableError("a self-test is already running; try again when it is done");
  std::vector<Examination> examinations;
  examinations.reserve(members_.size());  // The threads refer to the elements.
  std::vector<std::jthread> threads;
  for (const auto& member : members_) {
    if (!member->is_accelerator() || !Matches(*member, pin)) continue;
    Examination& examination = examinations.emplace_back(member->info(), Findings());
    threads.emplace_back([&] { examination.findings = member->Examine(examiner); });
  }
  threads.clear();
  return examinations;
}

void DevicePool::Probe() {
  const std::lock_guard lock(probe_mutex_);
  for (const auto& member : members_) member->Probe();
}

bool DevicePool::AllQuarantined() const {
  return absl::c_all_of(members_, [](const auto& member) { return member->quarantined(); });
}

bool DevicePool::AnyQuarantined() const {
  return absl::c_any_of(members_, [](const auto& member) { return member->quarantined(); });
}

void DevicePool::Watch(std::chrono::milliseconds probe_delay) {
  std::unique_lock lock(mutex_);
  for (int backoff = 1;; backoff = AnyQuarantined() ? std::min(2 * backoff, kLongestBackoff) : 1) {
    health_changed_.wait(lock, [this] { return stopping_ || AnyQuarantined(); });
    if (health_changed_.wait_for(lock, probe_delay * backoff, [this] { return stopping_; })) return;
    lock.unlock();
    Probe();
    lock.lock();
  }
}

std::shared_ptr<void> DevicePool::Lease() {
  const std::lock_guard lock(mutex_);
  ++leases_;
  return {nullptr, [this](void* /*nothing*/) {
            const std::lock_guard lock(mutex_);
            if (--leases_ == 0) lease_returned_.notify_all();
          }};
}

}  // namespace quantd
