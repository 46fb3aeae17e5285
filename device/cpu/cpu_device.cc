#include "device/cpu/cpu_device.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_format.h"
#include "base/process_limits.h"
#include "device/cpu/routines.h"
#include "device/run_in_parts.h"
#include "device/worker_pool.h"
#include "hwy/targets.h"

namespace quantd {
namespace {

// What a thread takes at a time: small enough to stay in its L2 cache once gathered.
constexpr int64_t kPartBytes = 256 * kKiB;
// Less work than this takes less time than waking a thread.
constexpr int64_t kInlineBytes = 128 * kKiB;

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
        workers_(workers) {}

  void Submit(Slab slab, Done done) override {
    const Partition& partition = launch_->partition;
    const int64_t unit_bytes =
        std::max(partition.unit_input_bytes(), partition.unit_output_bytes());
    if (slab.num_units * unit_bytes <= kInlineBytes) {
      Compute(slab);
      done(absl::OkStatus());
      return;
    }
    const auto compute = [this](const Slab& part, int /*worker*/) {
      Compute(part);
      return absl::OkStatus();
    };
    RunInParts(workers_, partition, std::move(slab), kPartBytes, compute, std::move(done));
  }

 private:
  void Compute(const Slab& slab) const {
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
    routine_(work);
  }

  const std::shared_ptr<const Launch> launch_;
  const cpu::Routine routine_;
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
