#include "runtime/job.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "absl/algorithm/container.h"
#include "base/errors.h"
#include "base/status_macros.h"
#include "base/text.h"

namespace quantd {
namespace {

// A resident element is held as it came, as a float32, and once more while it is converted or
// laid out for a device.
constexpr int64_t kResidentBytesPerElement = 12;
// One that is kept as it came is only joined, or staged for a device.
constexpr int64_t kCopiesOfKeptInput = 2;

// A chunk keeps alive the whole of the transport's buffers that it lies in, which no budget sees.
// Below this size they would dwarf it.
constexpr int64_t kSmallestSharedChunk = 32 * kKiB;

// Units larger than a slab get fewer places, but enough to compute one while sending another.
int64_t SlabsInWindow(const Window& window, const Partition& partition) {
  const int64_t unit =
      std::max({partition.unit_input_bytes(), partition.unit_output_bytes(), window.slab_bytes});
  return std::min(window.slabs, std::max<int64_t>(window.slabs * window.slab_bytes / unit, 2));
}

// A device works on a unit as a whole, so for a large one its copy and its scratch count in full.
int64_t DeviceBytesOfSlab(const Partition& partition, int64_t slab_units) {
  return slab_units == 1 ? partition.unit_input_bytes() + partition.unit_scratch_bytes : 0;
}

int64_t BytesOfPlace(const Partition& partition, int64_t slab_units) {
  return slab_units * (partition.unit_input_bytes() + partition.unit_output_bytes()) +
         DeviceBytesOfSlab(partition, slab_units);
}

}  // namespace

absl::StatusOr<std::unique_ptr<Job>> Job::Admit(const Request& request, PlannedRequest planned,
                                                const Window& window, DevicePool& pool,
                                                MemoryBudget& budget, JobOptions options) {
  QUANTD_RETURN_IF_ERROR(pool.CheckPin(options.device));
  std::unique_ptr<Job> job(
      new Job(request, std::move(planned), window, pool, budget, std::move(options)));
  QUANTD_RETURN_IF_ERROR(job->InContext(job->Reserve()));
  if (!job->queued()) QUANTD_RETURN_IF_ERROR(job->Advance());
  return job;
}

Job::Job(const Request& request, PlannedRequest planned, const Window& window, DevicePool& pool,
         MemoryBudget& budget, JobOptions options)
    : planned_(std::move(planned)),
      pool_(pool),
      shared_(std::make_shared<Shared>(
          options.share ? options.share : std::make_shared<Reservation>(budget),
          std::move(options.on_progress))),
      options_(std::move(options)),
      slab_bytes_(window.slab_bytes),
      slab_units_(partition().UnitsWithin(window.slab_bytes)),
      window_slabs_(SlabsInWindow(window, partition())) {
  const std::vector<std::string>& sliced = planned_.plan.sliced_inputs;
  inputs_.resize(sliced.size());
  const int64_t most_intake = options_.intake.message_bytes + options_.intake.buffered_bytes;
  for (const NamedSpec& input : request.inputs) {
    intake_bytes_ = std::min(intake_bytes_ + input.spec.num_bytes(), most_intake);
    const size_t index = absl::c_find(sliced, input.name) - sliced.begin();
    if (index < sliced.size()) {
      inputs_[index] = {input, &partition().inputs[index]};
    } else {
      inputs_.push_back({input});
      working_bytes_ += std::ranges::contains(planned_.plan.kept_inputs, input.name)
                            ? input.spec.num_bytes() * kCopiesOfKeptInput
                            : input.spec.num_elements() * kResidentBytesPerElement;
    }
  }
  // Beside the window: the result being sent, and a device's copy of a slab.
  const int64_t units = std::min(partition().units, (window_slabs_ + 2) * slab_units_);
  working_bytes_ += units * (partition().unit_input_bytes() + partition().unit_output_bytes());
  working_bytes_ +=
      std::min(partition().units, window_slabs_) * DeviceBytesOfSlab(partition(), slab_units_);
  working_bytes_ += intake_bytes_ + options_.adapter_bytes;
  for (const Reduction& reduction : planned_.plan.reductions)
    working_bytes_ += planned_.plan.outputs[reduction.output].num_bytes();
}

absl::Status Job::Reserve() {
  const std::function<void()> on_granted = options_.may_queue ? shared_->on_progress : nullptr;
  if (options_.share) return options_.share->Resize(working_bytes_, on_granted);
  const Intake& intake = options_.intake;
  const int64_t held_bytes = intake.is_unread ? 0 : std::max(intake_bytes_, intake.received_bytes);
  absl::Status status = shared_->reservation->Acquire(working_bytes_, held_bytes, on_granted);
  if (!absl::IsResourceExhausted(status)) return status;
  return absl::ResourceExhaustedError(
      absl::StrCat(status.message(), "; its smallest piece of work reads ",
                   FormatBytes(partition().unit_input_bytes()),
                   ", so use shorter rows or smaller blocks, or fewer scales"));
}

absl::Status Job::InContext(const absl::Status& status) const {
  return WithContext(planned_.schema->name, status);
}

absl::Status Job::Feed(absl::string_view input, absl::Cord bytes) {
  const auto fed =
      absl::c_find_if(inputs_, [&](const Input& one) { return one.declared.name == input; });
  if (fed == inputs_.end()) {
    std::vector<absl::string_view> names;
    names.reserve(inputs_.size());
    for (const Input& one : inputs_) names.push_back(one.declared.name);
    return InContext(Invalid("a chunk is for %s, which the call does not declare; %s", Quote(input),
                             SuggestName(input, names)));
  }
  const auto size = static_cast<int64_t>(bytes.size());
  if (size > fed->missing()) {
    return InContext(Invalid(
        "%s is %s, which has %d bytes, but at least %d were sent; check its dtype and shape", input,
        ToString(fed->declared.spec), fed->declared.spec.num_bytes(), fed->received + size));
  }
  fed->received += size;
  if (size < kSmallestSharedChunk && fed->missing() > 0) bytes = std::string(bytes);
  // With empty outputs, a sliced input is only counted.
  if (fed->slicing == nullptr || partition().units > 0) fed->pending.Append(std::move(bytes));
  QUANTD_RETURN_IF_ERROR(Advance());
  QUANTD_RETURN_IF_ERROR(InContext(ReserveBacklog()));
  Widen();  // Last, so that it takes nothing that the backlog needs.
  return absl::OkStatus();
}

absl::Status Job::CloseInput() const {
  for (const Input& input : inputs_) {
    if (input.missing() == 0) continue;
    const auto& [name, spec] = input.declared;
    return InContext(
        Invalid("%s is %s, which has %d bytes, but only %d were sent; send the rest, or "
                "check its dtype and shape",
                name, ToString(spec), spec.num_bytes(), input.received));
  }
  return absl::OkStatus();
}

bool Job::has_all_input() const {
  return absl::c_all_of(inputs_, [](const Input& input) { return input.missing() == 0; });
}

bool Job::wants_input() const { return ReadyUnits() < slab_units_ || has_all_input(); }

absl::StatusOr<std::optional<Job::Result>> Job::TakeResult() {
  // A job that was queued, and needs no input, starts here.
  if (!bound_) QUANTD_RETURN_IF_ERROR(Advance());
  if (window_.empty() || !window_.front()->finished) return std::nullopt;
  QUANTD_RETURN_IF_ERROR(InContext(window_.front()->status));
  Result result = std::move(window_.front()->outputs);
  window_.pop_front();
  Reduce(result);
  QUANTD_RETURN_IF_ERROR(ResizeReservation());  // Returns the place, if it was borrowed.
  QUANTD_RETURN_IF_ERROR(Advance());
  Widen();
  return result;
}

void Job::Reduce(Result& result) {
  const Plan& plan = planned_.plan;
  const bool is_last = window_.empty() && next_unit_ == partition().units;
  for (size_t i = 0; i < plan.reductions.size(); ++i) {
    const Reduction& reduction = plan.reductions[i];
    if (totals_.size() == i) {
      const Buffer& total =
          totals_.emplace_back(Buffer::Allocate(plan.outputs[reduction.output].num_bytes()));
      std::memset(total.data(), 0, total.size());
    }
    reduction.FoldUnits(partition(), result[reduction.output], totals_[i].data());
    result[reduction.output] = is_last ? totals_[i] : Buffer();
  }
}

bool Job::done() const {
  return next_unit_ == partition().units && window_.empty() && has_all_input();
}

std::vector<std::string> Job::devices_used() const {
  return placement_ ? placement_->devices_used() : std::vector<std::string>();
}

int64_t Job::ReadyUnits() const {
  if (placement_ == nullptr) return 0;
  int64_t end = partition().units;
  for (const Input& input : inputs_) {
    if (input.slicing && input.missing() > 0)
      end = std::min(end, input.slicing->UnitsEndingBy(input.received));
  }
  return end - next_unit_;
}

int64_t Job::UnitsOfNextSlab() const {
  const int64_t units = std::min(ReadyUnits(), slab_units_);
  // A short slab goes only if nothing else is under way, so a caller who waits for it gets it.
  const bool worth_it =
      units == slab_units_ || window_.empty() || next_unit_ + units == partition().units;
  return worth_it ? units : 0;
}

absl::Status Job::Advance() {
  if (!bound_) QUANTD_RETURN_IF_ERROR(InContext(PlaceOnceResidentsArrive()));
  while (std::ssize(window_) < window_slabs_ && UnitsOfNextSlab() > 0)
    SubmitSlab(UnitsOfNextSlab());
  return absl::OkStatus();
}

// Borrows places beyond a full window, while the devices and not the reader are what it waits for.
void Job::Widen() {
  const int64_t bytes = BytesOfPlace(partition(), slab_units_);
  while (UnitsOfNextSlab() > 0 && computing()) {
    const int64_t useful = SlabsInWindow({slab_bytes_, placement_->SlabsToFill()}, partition());
    if (std::ssize(window_) >= useful || !shared_->reservation->GrowIfSpare(bytes)) return;
    SubmitSlab(UnitsOfNextSlab());
  }
}

absl::Status Job::PlaceOnceResidentsArrive() {
  const auto resident_inputs = absl::MakeSpan(inputs_).subspan(planned_.plan.sliced_inputs.size());
  if (absl::c_any_of(resident_inputs, [](const Input& input) { return input.missing() > 0; })) {
    return absl::OkStatus();
  }
  bound_ = true;
  Residents residents;
  for (Input& input : resident_inputs) {
    residents[input.declared.name] = {input.declared.spec, std::exchange(input.pending, {})};
  }
  const auto launch = std::make_shared<Launch>(planned_.plan.launch);
  if (planned_.plan.bind)
    QUANTD_RETURN_IF_ERROR(planned_.plan.bind(residents, launch->computation));
  if (partition().units > 0) {
    QUANTD_ASSIGN_OR_RETURN(placement_, pool_.Place(launch, options_.device));
  }
  return absl::OkStatus();
}

void Job::SubmitSlab(int64_t units) {
  Slab slab = {.first_unit = next_unit_,
               .num_units = units,
               .read_late = read_late_,
               .abandoned = {shared_, &shared_->abandoned}};
  for (size_t i = 0; i < partition().inputs.size(); ++i) {
    const int64_t size = partition().inputs[i].SizeOf(next_unit_, units);
    slab.inputs.push_back(inputs_[i].pending.Subcord(0, size));
    inputs_[i].pending.RemovePrefix(size);
  }
  for (size_t i = 0; i < partition().outputs.size(); ++i) {
    const Slicing& slicing = partition().outputs[i];
    const int64_t size = slicing.SizeOf(next_unit_, units);
    slab.outputs.push_back(options_.allocate_output && !planned_.plan.IsReduced(i)
                               ? options_.allocate_output(i, slicing.OffsetOf(next_unit_), size)
                               : Buffer::Allocate(size));
  }
  next_unit_ += units;
  const auto& slot = window_.emplace_back(std::make_shared<Slot>(slab.outputs));
  placement_->Submit(std::move(slab), [slot, shared = shared_](absl::Status status) {
    slot->status = std::move(status);
    slot->finished = true;
    if (shared->on_progress) shared->on_progress();
  });
}

absl::Status Job::ReserveBacklog() {
  int64_t backlog = 0;
  for (const Input& input : inputs_)
    backlog += input.slicing ? static_cast<int64_t>(input.pending.size()) : 0;
  // Admission has covered the slab that is being filled, and a message more.
  const int64_t covered =
      slab_units_ * partition().unit_input_bytes() + options_.intake.message_bytes;
  backlog_bytes_ = std::max<int64_t>(backlog - covered, 0);
  absl::Status status = ResizeReservation();
  if (!absl::IsResourceExhausted(status)) return status;
  return absl::ResourceExhaustedError(
      absl::StrCat(status.message(), ", because ", FormatBytes(backlog),
                   " of input is waiting; send smaller chunks: the "
                   "resident inputs first, and then the sliced ones in step with each other"));
}

absl::Status Job::ResizeReservation() {
  const int64_t borrowed = std::max<int64_t>(std::ssize(window_) - window_slabs_, 0);
  return shared_->reservation->Resize(working_bytes_ + backlog_bytes_ +
                                      borrowed * BytesOfPlace(partition(), slab_units_));
}

}  // namespace quantd
