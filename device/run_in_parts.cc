#include "device/run_in_parts.h"

#include <algorithm>
#include <atomic>
#include <memory>
#include <utility>

#include "base/math.h"

namespace quantd {
namespace {

// A slab that several threads take parts of.
struct SharedSlab {
  const Partition* partition;  // Alive only while a part is unfinished.
  Slab slab;
  RunPart run;
  Kernel::Done done;
  int64_t part_units;
  int64_t parts;
  std::atomic<int64_t> started = 0;
  std::atomic<int64_t> finished = 0;
  std::atomic<bool> failed = false;
  absl::Status failure;  // Set by whoever sets `failed`.
};

void TakeParts(SharedSlab& shared, int worker) {
  for (int64_t part = shared.started++; part < shared.parts; part = shared.started++) {
    if (!shared.failed && !shared.slab.is_abandoned()) {
      const int64_t skipped = part * shared.part_units;
      const int64_t units = std::min(shared.part_units, shared.slab.num_units - skipped);
      absl::Status status = shared.run(
          PartOf(shared.slab, *shared.partition, shared.slab.first_unit + skipped, units), worker);
      if (!status.ok() && !shared.failed.exchange(true)) shared.failure = std::move(status);
    }
    if (++shared.finished == shared.parts) {
      shared.slab = {};
      shared.run = nullptr;
      std::exchange(shared.done, nullptr)(std::move(shared.failure));
    }
  }
}

}  // namespace

void RunInParts(WorkerPool& workers, const Partition& partition, Slab slab, int64_t part_bytes,
                RunPart run, Kernel::Done done, bool caller_helps) {
  const int64_t part_units = partition.UnitsWithin(part_bytes);
  const int64_t parts = CeilDiv(slab.num_units, part_units);
  const auto shared = std::make_shared<SharedSlab>(&partition, std::move(slab), std::move(run),
                                                   std::move(done), part_units, parts);
  for (int64_t i = std::min<int64_t>(parts, workers.size()); i > (caller_helps ? 1 : 0); --i) {
    workers.Schedule([shared](int worker) { TakeParts(*shared, worker); });
  }
  if (caller_helps) TakeParts(*shared, kCallingThread);
}

}  // namespace quantd
