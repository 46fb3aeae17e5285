#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "device/device.h"
#include "runtime/pool/member.h"

namespace quantd {

// A launch and the devices that may run it. Thread-safe.
class Placement : public std::enable_shared_from_this<Placement> {
 public:
  // `candidates` accept the launch, and there is at least one. They live as long as `lease`.
  Placement(std::shared_ptr<const Launch> launch, const std::vector<Member*>& candidates,
            std::shared_ptr<void> lease);

  const Launch& launch() const { return *launch_; }

  // How many slabs at once fill the devices that they would go to now, as in DeviceInfo.
  int64_t SlabsToFill() const;

  // Runs the slab on the best device, and elsewhere if that one fails. Calls `done` once, on any
  // thread and possibly before returning; with an error only if the data is refused, or if
  // every device has failed.
  void Submit(Slab slab, Kernel::Done done);

  // The devices that have finished a slab.
  std::vector<std::string> devices_used() const;

 private:
  struct Candidate {
    Member* member = nullptr;
    std::shared_ptr<Kernel> kernel;
    Member::Epoch epoch = 0;
    bool used = false;
  };

  // A slab on its way from device to device.
  struct Attempt {
    Slab slab;
    Kernel::Done done;
    absl::InlinedVector<const Candidate*, 2> tried;
    absl::Status failure;
  };

  Candidate* Choose(const Attempt& attempt);
  absl::StatusOr<std::shared_ptr<Kernel>> KernelFor(Candidate& candidate, Member::Epoch epoch);
  void Run(Attempt attempt);
  void RunOnceExamined(Attempt attempt, Candidate& candidate);
  void Finish(Attempt attempt, Candidate& candidate, const absl::Status& outcome);
  void RunInHalves(Attempt attempt);
  void RunElsewhere(Attempt attempt, const Candidate& failed, const absl::Status& failure);

  const std::shared_ptr<void> lease_;  // First, so that it outlives the kernels.
  const std::shared_ptr<const Launch> launch_;
  std::string preferred_kind_;
  mutable std::mutex mutex_;
  std::vector<Candidate> candidates_;
};

}  // namespace quantd
