#include "device/cpu/cpu_device.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "absl/strings/str_format.h"
#include "base/process_limits.h"
#include "device/cpu/routines.h"
#include "device/cpu/slab_policy.h"
#include "device/run_in_parts.h"
#include "device/worker_pool.h"
#include "hwy/cache_control.h"
#include "hwy/targets.h"

namespace quantd {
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
  CpuKernel(std::shared_ptr<const Launch> launch, WorkerPool& workers)
      : launch_(std::move(launch)),
        routine_(
            std::visit([](const auto& c) { return cpu::MakeRoutine(c); }, launch_->computation)),
        policy_(*launch_, workers.size()),
        workers_(workers) {}

  void Submit(Slab slab, Done done) override {
    using Crew = cpu::SlabPolicy::Crew;
    const Crew crew = policy_.CrewFor(slab);
    if (crew == Crew::kCaller) {
      const auto start = std::chrono::steady_clock::now();
      Compute(slab);
      policy_.NoteCallersTime(std::chrono::steady_clock::now() - start);
      done(absl::OkStatus());
      return;
    }
    const auto compute = [this](const Slab& part, int /*worker*/) {
      Compute(part);
      return absl::OkStatus();
    };
    const int64_t part_bytes = policy_.PartBytes(slab);
    RunInParts(workers_, launch_->partition, std::move(slab), part_bytes, compute, std::move(done),
               /*caller_helps=*/crew == Crew::kBoth);
  }

 private:
  void Compute(const Slab& slab) const {
    const int64_t most = launch_->partition.UnitsWithin(kGatherBytes);
    if (slab.num_units <= most || slab.is_flat()) return ComputeAtOnce(slab);
    for (int64_t done = 0; done < slab.num_units; done += most) {
      ComputeAtOnce(PartOf(slab, launch_->partition, slab.first_unit + done,
                           std::min(most, slab.num_units - done)));
    }
  }

  void ComputeAtOnce(const Slab& slab) const {
    cpu::Work work = {.first_unit = slab.first_unit, .num_units = slab.num_units};
    std::array<Buffer, std::tuple_size_v<decltype(work.inputs)>> gathered;
    for (size_t i = 0; i < slab.inputs.size(); ++i) {
      const absl::Cord& input = slab.inputs[i];
      if (const auto flat = input.TryFlat()) {
        work.inputs[i] = reinterpret_cast<const uint8_t*>(flat->data());
      } else {
        gathered[i] = Buffer::Allocate(static_cast<int64_t>(input.size()));
        CopyTo(input, gathered[i].data());
        work.inputs[i] = gathered[i].data();
      }
    }
    for (size_t i = 0; i < slab.outputs.size(); ++i) work.outputs[i] = slab.outputs[i].data();
    work.access.bypass_cache = policy_.BypassesCache(slab);
    routine_(work);
    if (work.access.bypass_cache) hwy::FlushStream();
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
  absl::Status Claim(const Launch& /*launch*/) const override { return absl::OkStatus(); }

  absl::StatusOr<std::unique_ptr<Kernel>> Prepare(std::shared_ptr<const Launch> launch) override {
    return std::make_unique<CpuKernel>(std::move(launch), workers_);
  }

 private:
  const DeviceInfo info_;
  WorkerPool workers_;
};

}  // namespace

std::unique_ptr<Device> MakeCpuDevice(int threads) {
  return std::make_unique<CpuDevice>(threads > 0 ? threads : CoreLimit());
}

}  // namespace quantd
