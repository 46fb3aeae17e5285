#include "device/cpu/cpu_device.h"

#include <algorithm>
#include <chrono>
#include <mutex>
#include <optional>
#include <utility>

#include "absl/strings/str_format.h"
#include "base/process_limits.h"
#include "base/status_macros.h"
#include "device/cpu/routine.h"
#include "device/cpu/slab_policy.h"
#include "device/run_in_parts.h"
#include "device/worker_pool.h"
#include "hwy/cache_control.h"
#include "hwy/targets.h"

namespace quantd {

// The list comes from the names of the files in routines/.
namespace cpu::routines {
using Registration = void(RoutineTable&);
Registration QUANTD_CPU_ROUTINES;

RoutineTable All() {
  RoutineTable table;
  for (Registration* const add : {QUANTD_CPU_ROUTINES}) add(table);
  return table;
}
}  // namespace cpu::routines

namespace {

// How much is gathered at a time: little enough to stay in the L2 cache.
constexpr int64_t kGatherBytes = 256 * kKiB;

// The best of the instruction sets that were compiled and that this processor has.
const char* InstructionSet() {
  const int64_t usable = hwy::SupportedTargets() & HWY_TARGETS;
  return hwy::TargetName(usable & -usable);
}

class CpuKernel final : public Kernel {
 public:
  CpuKernel(std::shared_ptr<const Launch> launch, const cpu::RoutineTable& routines,
            WorkerPool& workers)
      : launch_(std::move(launch)),
        routine_(routines.Make(launch_->computation)),
        policy_(*launch_, workers.size()),
        workers_(workers) {}

  void Submit(Slab slab, Done done) override {
    using Crew = cpu::SlabPolicy::Crew;
    const Crew crew = policy_.CrewFor(slab);
    if (crew == Crew::kCaller) {
      const auto start = std::chrono::steady_clock::now();
      absl::Status status = Compute(slab);
      policy_.NoteCallersTime(std::chrono::steady_clock::now() - start);
      done(std::move(status));
      return;
    }
    const auto compute = [this](const Slab& part, int /*worker*/) { return Compute(part); };
    const int64_t part_bytes = policy_.PartBytes(slab);
    RunInParts(workers_, launch_->partition, std::move(slab), part_bytes, compute, std::move(done),
               /*caller_helps=*/crew == Crew::kBoth);
  }

 private:
  absl::Status Compute(const Slab& slab) const {
    const int64_t most = launch_->partition.UnitsWithin(kGatherBytes);
    if (slab.num_units <= most || slab.is_flat()) return ComputeAtOnce(slab);
    for (int64_t done = 0; done < slab.num_units; done += most) {
      QUANTD_RETURN_IF_ERROR(ComputeAtOnce(PartOf(slab, launch_->partition, slab.first_unit + done,
                                                  std::min(most, slab.num_units - done))));
    }
    return absl::OkStatus();
  }

  absl::Status ComputeAtOnce(const Slab& slab) const {
    cpu::Work work = {.first_unit = slab.first_unit, .num_units = slab.num_units};
    absl::InlinedVector<Buffer, 3> gathered;
    for (const absl::Cord& input : slab.inputs) {
      if (const auto flat = input.TryFlat()) {
        work.inputs.push_back(reinterpret_cast<const uint8_t*>(flat->data()));
      } else {
        const Buffer& copy = gathered.emplace_back(Buffer::Allocate(std::ssize(input)));
        CopyTo(input, copy.data());
        work.inputs.push_back(copy.data());
      }
    }
    for (const Buffer& output : slab.outputs) work.outputs.push_back(output.data());
    const cpu::Team team(workers_, slab.abandoned.get());
    work.team = &team;
    work.access.bypass_cache = policy_.BypassesCache(slab);
    absl::Status status = routine_.Run(work);
    if (work.access.bypass_cache) hwy::FlushStream();
    return status;
  }

  const std::shared_ptr<const Launch> launch_;
  const cpu::Routine routine_;
  cpu::SlabPolicy policy_;
  WorkerPool& workers_;
};

class CpuDevice final : public Device {
 public:
  explicit CpuDevice(int threads)
      : info_{.kind = "cpu",
              .name = "cpu",
              .description = absl::StrFormat("%s, %d thread%s", InstructionSet(), threads,
                                             threads == 1 ? "" : "s")},
        workers_(threads) {}

  const DeviceInfo& info() const override { return info_; }

  absl::Status Claim(const Launch& launch) const override {
    return routines_.Has(launch.computation) ? absl::OkStatus() : NoKernelFor(launch.computation);
  }

  absl::StatusOr<std::unique_ptr<Kernel>> Prepare(std::shared_ptr<const Launch> launch) override {
    WorkerPool& workers = launch->partition.is_long ? LongWorkers() : workers_;
    return std::make_unique<CpuKernel>(std::move(launch), routines_, workers);
  }

 private:
  // Long work has threads of its own, so that the system shares the cores with short work.
  WorkerPool& LongWorkers() {
    std::call_once(long_workers_started_, [this] { long_workers_.emplace(workers_.size()); });
    return *long_workers_;
  }

  const DeviceInfo info_;
  const cpu::RoutineTable routines_ = cpu::routines::All();
  WorkerPool workers_;
  std::once_flag long_workers_started_;
  std::optional<WorkerPool> long_workers_;
};

}  // namespace

std::unique_ptr<Device> MakeCpuDevice(int threads) {
  return std::make_unique<CpuDevice>(threads > 0 ? threads : CoreLimit());
}

}  // namespace quantd
