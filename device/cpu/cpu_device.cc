#include "device/cpu/cpu_device.h"

#include <algorithm>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/str_format.h"
#include "base/process_limits.h"
#include "device/cpu/routines.h"
#include "device/run_in_parts.h"
#include "device/worker_pool.h"
#include "hwy/cache_control.h"
#include "hwy/targets.h"

namespace quantd {
namespace {

// How much is gathered at a time: little enough to stay in the L2 cache.
constexpr int64_t kGatherBytes = 256 * kKiB;
// What a thread takes at a time. Each part starts with nothing prefetched, so the larger the
// better.
constexpr int64_t kLargestPartBytes = kMiB;
constexpr int64_t kPartsPerThread = 4;
// Work is counted in the bytes that an elementwise kernel would move meanwhile, about 40 in a
// nanosecond. Any slab this small is quicker to compute than to hand to a thread.
constexpr int64_t kTrivialWork = 192 * kKiB;
// A whole launch this small would be done before two threads had woken and reported back.
constexpr int64_t kShortWork = 6 * kMiB;
constexpr int64_t kMultiplyAddsPerByte = 5;
// About the last-level cache that a few cores can count on.
constexpr int64_t kCacheBytes = 32 * kMiB;

int64_t UnitBytes(const Partition& partition) {
  return partition.unit_input_bytes() + partition.unit_output_bytes();
}

int64_t UnitWork(const Launch& launch) {
  const auto* c = std::get_if<FlatQuant>(&launch.computation);
  const int64_t multiply_adds = c ? c->rows * c->columns * (c->rows + c->columns) : 0;
  return UnitBytes(launch.partition) + multiply_adds / kMultiplyAddsPerByte;
}

bool IsFlat(const Slab& slab) {
  return absl::c_all_of(slab.inputs,
                        [](const absl::Cord& input) { return input.TryFlat().has_value(); });
}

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
    // Input in pieces has just come off a socket, unless it was kept for one late reply. It is in
    // this core's cache, and fetching it from there takes another core as long as computing it.
    const bool is_in_cache = !IsFlat(slab) && !slab.read_late;
    const int64_t most_inline =
        is_in_cache || slab.num_units == partition.units ? kShortWork : kTrivialWork;
    if (slab.num_units <= most_inline / UnitWork(*launch_)) {
      Compute(slab);
      done(absl::OkStatus());
      return;
    }
    const auto compute = [this](const Slab& part, int /*worker*/) {
      Compute(part);
      return absl::OkStatus();
    };
    const int64_t part_units = CeilDiv(partition.units, kPartsPerThread * workers_.size());
    const int64_t part_bytes = std::min(part_units * UnitBytes(partition), kLargestPartBytes);
    RunInParts(workers_, partition, std::move(slab), part_bytes, compute, std::move(done));
  }

 private:
  void Compute(const Slab& slab) const {
    const int64_t most = launch_->partition.UnitsWithin(kGatherBytes);
    if (slab.num_units <= most || IsFlat(slab)) return ComputeAtOnce(slab);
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
    const Partition& partition = launch_->partition;
    work.access.bypass_cache =
        slab.read_late && partition.units > kCacheBytes / UnitBytes(partition);
    routine_(work);
    if (work.access.bypass_cache) hwy::FlushStream();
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
