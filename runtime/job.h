#pragma once

#include <atomic>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/status/statusor.h"
#include "absl/strings/cord.h"
#include "ops/registry.h"
#include "runtime/memory_budget.h"
#include "runtime/pool/pool.h"
#include "tensor/buffer.h"

namespace quantd {

// How much of a request is on the devices at once.
struct Window {
  // The most that a slab reads or writes, unless one unit is larger.
  int64_t slab_bytes = kMiB;
  // Slabs that are running, or finished and not yet taken. A request may borrow more places, up to
  // what fills its devices.
  int64_t slabs = 8;
};

// What a protocol holds of a request's input, beside what the job does. The job reserves it too.
struct Intake {
  // How much one Feed may bring, after wants_input, and be sure of memory.
  int64_t message_bytes = 0;
  // What the transport may buffer before it is read.
  int64_t buffered_bytes = 0;
  // What is in hand at admission.
  int64_t received_bytes = 0;
  // Whether nothing at all is held while the job is queued, as when its caller reads on demand.
  bool is_unread = false;
};

// What a protocol's adapter gives to the job that it drives.
struct JobOptions {
  // A kind of device or one device's name. Empty allows any.
  std::string device;
  // Called when a slab finishes or the job leaves the queue: on any thread, also within a call to
  // the job, and also after the job is gone.
  std::function<void()> on_progress;
  // Supplies the memory for `size` bytes of an output from `offset`. Unset, the job allocates it.
  std::function<Buffer(size_t output, int64_t offset, int64_t size)> allocate_output;
  Intake intake;
  // Whether to join the queue when others hold the budget, instead of failing.
  bool may_queue = false;
  // A granted share that the job resizes instead of taking one, and how much of it the adapter
  // needs for itself.
  std::shared_ptr<Reservation> share;
  int64_t adapter_bytes = 0;
};

// One request on its way: it cuts the input into slabs as it arrives, and hands their results back
// in order. It never blocks, and takes one call at a time. After an error, only destroy it; that
// also cancels it.
class Job {
 public:
  // The next bytes of each output. A reduced one comes whole, with the last.
  using Result = absl::InlinedVector<Buffer, 2>;

  // Reserves the job's memory. The pool and the budget must outlive it.
  static absl::StatusOr<std::unique_ptr<Job>> Admit(const Request& request, PlannedRequest planned,
                                                    const Window& window, DevicePool& pool,
                                                    MemoryBudget& budget, JobOptions options);

  ~Job() { shared_->abandoned = true; }

  const PlannedRequest& planned() const { return planned_; }

  // While this is true the job has no memory: wait for on_progress, or destroy it.
  bool queued() const { return shared_->reservation->queued(); }
  // Whether the next result is still on a device.
  bool computing() const { return !window_.empty() && !window_.front()->finished; }

  // Says that from now on no result is read before the last one is done.
  void ExpectLateReader() { read_late_ = true; }

  // Appends to an input. The job keeps `bytes` until they have been computed on.
  absl::Status Feed(absl::string_view input, absl::Cord bytes);
  // Fails if an input is incomplete.
  absl::Status CloseInput() const;
  bool has_all_input() const;
  // False while a slab is waiting for room in the window. Feeding then works, but takes memory.
  bool wants_input() const;

  // Returns the next result if it is ready, and gives its place in the window to another slab.
  absl::StatusOr<std::optional<Result>> TakeResult();
  // Whether every input has arrived and every result has been taken.
  bool done() const;

  std::vector<std::string> devices_used() const;

 private:
  struct Input {
    NamedSpec declared;
    const Slicing* slicing = nullptr;  // Null for a resident input.
    int64_t received = 0;
    absl::Cord pending;

    int64_t missing() const { return declared.spec.num_bytes() - received; }
  };

  // A slab's place in the window. A device's thread writes `status` and then `finished`.
  struct Slot {
    Result outputs;
    absl::Status status;
    std::atomic<bool> finished = false;
  };

  // What a running slab needs even after the job is gone.
  struct Shared {
    Shared(std::shared_ptr<Reservation> reservation, std::function<void()> on_progress)
        : reservation(std::move(reservation)), on_progress(std::move(on_progress)) {}

    const std::shared_ptr<Reservation> reservation;
    const std::function<void()> on_progress;
    std::atomic<bool> abandoned = false;
  };

  Job(const Request& request, PlannedRequest planned, const Window& window, DevicePool& pool,
      MemoryBudget& budget, JobOptions options);

  const Partition& partition() const { return planned_.plan.launch.partition; }
  absl::Status Reserve();
  absl::Status InContext(const absl::Status& status) const;
  int64_t ReadyUnits() const;
  int64_t UnitsOfNextSlab() const;
  absl::Status Advance();
  void Widen();
  absl::Status PlaceOnceResidentsArrive();
  void SubmitSlab(int64_t units);
  void Reduce(Result& result);
  absl::Status ReserveBacklog();
  absl::Status ResizeReservation();

  PlannedRequest planned_;
  DevicePool& pool_;
  const std::shared_ptr<Shared> shared_;
  const JobOptions options_;
  // The sliced inputs come first, in the launch's order.
  std::vector<Input> inputs_;
  const int64_t slab_bytes_;
  const int64_t slab_units_;
  const int64_t window_slabs_;
  int64_t working_bytes_ = 0;
  int64_t intake_bytes_ = 0;   // The part of that for options_.intake.
  int64_t backlog_bytes_ = 0;  // Reserved beside it.

  bool read_late_ = false;
  bool bound_ = false;
  std::shared_ptr<Placement> placement_;  // Null until bound, and if there is nothing to compute.
  int64_t next_unit_ = 0;
  std::deque<std::shared_ptr<Slot>> window_;
  std::vector<Buffer> totals_;  // One for each of the plan's reductions.
};

}  // namespace quantd
