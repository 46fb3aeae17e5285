#include "runtime/in_place.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <condition_variable>
#include <cstring>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>

#include "base/errors.h"
#include "base/math.h"
#include "base/status_macros.h"

namespace quantd {
namespace {

constexpr std::chrono::milliseconds kAskingInterval(50);

// What a device's thread shares with the caller's.
struct Pending {
  std::atomic<bool> abandoned = false;
  std::mutex mutex;
  std::condition_variable ended;
  std::optional<absl::Status> outcome;
};

// An input's place among the sliced ones, or their number if it is resident.
size_t PlaceOf(const Plan& plan, absl::string_view input) {
  return std::ranges::find(plan.sliced_inputs, input) - plan.sliced_inputs.begin();
}

absl::Status RunSlab(Placement& placement, Slab slab, absl::FunctionRef<bool()> go_on) {
  const auto pending = std::make_shared<Pending>();
  slab.abandoned = {pending, &pending->abandoned};
  placement.Submit(std::move(slab), [pending](const absl::Status& outcome) {
    const std::lock_guard lock(pending->mutex);
    pending->outcome = Unshared(outcome);
    pending->ended.notify_one();
  });
  std::unique_lock lock(pending->mutex);
  while (!pending->outcome) {
    if (pending->ended.wait_for(lock, kAskingInterval) == std::cv_status::no_timeout) continue;
    lock.unlock();
    if (!pending->abandoned && !go_on()) pending->abandoned = true;
    lock.lock();
  }
  return pending->abandoned ? absl::CancelledError("interrupted") : *pending->outcome;
}

absl::Status Run(DevicePool& pool, const Request& request, const Plan& plan,
                 absl::Span<const void* const> inputs, absl::Span<void* const> outputs,
                 absl::FunctionRef<bool()> go_on) {
  const Partition& partition = plan.launch.partition;
  Slab slab = {.num_units = partition.units, .read_late = true};
  slab.inputs.resize(plan.sliced_inputs.size());
  Residents residents;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const auto& [name, spec] = request.inputs[i];
    const size_t place = PlaceOf(plan, name);
    absl::Cord bytes = Borrow(inputs[i], spec.num_bytes());
    if (place < slab.inputs.size()) {
      slab.inputs[place] = std::move(bytes);
    } else {
      residents[name] = {spec, std::move(bytes)};
    }
  }
  const auto launch = std::make_shared<Launch>(plan.launch);
  if (plan.bind) QUANTD_RETURN_IF_ERROR(plan.bind(residents, launch->computation));
  if (partition.units == 0) return absl::OkStatus();

  for (size_t i = 0; i < outputs.size(); ++i) {
    const int64_t size = partition.outputs[i].OffsetOf(partition.units);
    const std::shared_ptr<uint8_t> unowned(std::shared_ptr<void>(),
                                           static_cast<uint8_t*>(outputs[i]));
    slab.outputs.push_back(plan.IsReduced(i) ? Buffer::Allocate(size) : Buffer(unowned, size));
  }
  const auto written = slab.outputs;
  QUANTD_ASSIGN_OR_RETURN(const std::shared_ptr<Placement> placement, pool.Place(launch));
  QUANTD_RETURN_IF_ERROR(RunSlab(*placement, std::move(slab), go_on));
  for (const Reduction& reduction : plan.reductions) {
    auto* const total = static_cast<uint8_t*>(outputs[reduction.output]);
    std::memset(total, 0, plan.outputs[reduction.output].num_bytes());
    reduction.FoldUnits(partition, written[reduction.output], total);
  }
  return absl::OkStatus();
}

// Shares one run of them, so that nothing is allocated or filled.
absl::Cord Zeros(int64_t size) {
  static std::array<char, kMiB> run;  // Not const, which would store it in the program's file.
  absl::Cord zeros;
  for (int64_t left = size; left > 0; left -= kMiB)
    zeros.Append(Borrow(run.data(), std::min(left, kMiB)));
  return zeros;
}

absl::Status Enqueue(Stream& stream, const Request& request, const PlannedRequest& planned,
                     absl::Span<const StreamInput> inputs, absl::Span<void* const> outputs) {
  const Plan& plan = planned.plan;
  if (!plan.reductions.empty()) return NoKernelFor(plan.launch.computation);
  StreamOperands operands = {.outputs = {outputs.begin(), outputs.end()}};
  operands.inputs.resize(plan.sliced_inputs.size());
  Residents residents;
  for (const InputSchema& input : planned.schema->inputs) {
    const size_t i =
        std::ranges::find(request.inputs, input.name, &NamedSpec::name) - request.inputs.begin();
    const size_t place = PlaceOf(plan, input.name);
    if (place < operands.inputs.size()) {
      operands.inputs[place] = inputs[i].on_device;
    } else if (i == inputs.size()) {
      operands.residents.emplace_back();
    } else {
      const auto& [name, spec] = request.inputs[i];
      operands.residents.push_back({inputs[i].on_device, spec.dtype, spec.num_elements()});
      Tensor& resident = residents[name] = {spec};
      if (std::ranges::contains(plan.kept_inputs, name)) continue;
      // Zeros pass the checks of scales, and give the computation its sizes.
      resident.bytes = inputs[i].on_host != nullptr ? Borrow(inputs[i].on_host, spec.num_bytes())
                                                    : Zeros(spec.num_bytes());
    }
  }
  Launch launch = plan.launch;
  if (plan.bind) QUANTD_RETURN_IF_ERROR(plan.bind(residents, launch.computation));
  return launch.partition.units == 0 ? absl::OkStatus() : stream.Enqueue(launch, operands);
}

}  // namespace

absl::Status EnqueueInPlace(Stream& stream, const Request& request, const PlannedRequest& planned,
                            absl::Span<const StreamInput> inputs, absl::Span<void* const> outputs) {
  return WithContext(planned.schema->name, Enqueue(stream, request, planned, inputs, outputs));
}

absl::Status RunInPlace(DevicePool& pool, const Request& request, const PlannedRequest& planned,
                        absl::Span<const void* const> inputs, absl::Span<void* const> outputs,
                        absl::FunctionRef<bool()> go_on) {
  return WithContext(planned.schema->name,
                     Run(pool, request, planned.plan, inputs, outputs, go_on));
}

}  // namespace quantd
