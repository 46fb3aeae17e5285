#include "device/ascend/npu.h"

#include <utility>

#include "base/errors.h"
#include "base/status_macros.h"

namespace quantd::ascend {
namespace {

// Unfinished work has had its whole timeout already, so closing only asks whether it has ended.
constexpr std::chrono::milliseconds kGlance(10);

absl::Status Closed() { return absl::UnavailableError("the device is closed"); }

MemoryPool::Allocator DeviceAllocator(const Cann& cann) {
  return {[&](void** address, size_t size) {
            return cann.Call(cann.allocate, address, size, AclPages::kHugeFirst);
          },
          [&](void* address) { cann.Call(cann.free, address).IgnoreError(); }};
}

MemoryPool::Allocator PinnedAllocator(const Cann& cann) {
  return {
      [&](void** address, size_t size) { return cann.Call(cann.allocate_pinned, address, size); },
      [&](void* address) { cann.Call(cann.free_pinned, address).IgnoreError(); }};
}

// A failure to set the device up or to wait for it is a fault, whatever CANN calls it.
absl::Status AsFault(const absl::Status& status) {
  return status.ok() || IsFault(status) ? status : absl::UnavailableError(status.message());
}

}  // namespace

Npu::Npu(std::shared_ptr<const Cann> cann, int32_t id, int streams,
         std::chrono::milliseconds timeout)
    : cann_(std::move(cann)),
      id_(id),
      timeout_(timeout),
      device_memory_(DeviceAllocator(*cann_)),
      pinned_memory_(PinnedAllocator(*cann_)),
      lanes_(streams),
      fault_(Closed()) {}

absl::Status Npu::Open() {
  const std::lock_guard lock(open_mutex_);
  absl::Status status = TearDown();
  if (status.ok()) status = AsFault(SetUp());
  set_fault(status);
  return status;
}

absl::Status Npu::Close() {
  const std::lock_guard lock(open_mutex_);
  set_fault(Closed());
  return TearDown();
}

absl::Status Npu::SetUp() {
  const Cann& cann = *cann_;
  QUANTD_RETURN_IF_ERROR(cann.Call(cann.set_device, id_));
  device_set_ = true;
  AclContext context = nullptr;
  QUANTD_RETURN_IF_ERROR(cann.Call(cann.create_context, &context, id_));
  context_ = context;
  // It holds for the streams made after it. A chip that has no infinity refuses.
  if (cann.set_overflow_mode) {
    cann.Call(cann.set_overflow_mode, AclOverflow::kInfinityAndNaN).IgnoreError();
  }
  for (Lane& lane : lanes_) {
    AclStream stream = nullptr;
    QUANTD_RETURN_IF_ERROR(cann.Call(cann.create_stream, &stream));
    lane.stream = stream;
  }
  size_t free = 0;
  size_t total = 0;
  QUANTD_RETURN_IF_ERROR(cann.Call(cann.memory_info, AclMemory::kHbm, &free, &total));
  total_bytes_ = static_cast<int64_t>(total);
  return absl::OkStatus();
}

// A lost device fails most of these calls, and there is nothing better to do than the next one.
absl::Status Npu::TearDown() {
  const Cann& cann = *cann_;
  if (context_ != nullptr) {
    cann.Call(cann.set_context, context_).IgnoreError();
    for (const Lane& lane : lanes_) {
      if (lane.unfinished && absl::IsDeadlineExceeded(Wait(lane, kGlance))) {
        return absl::UnavailableError("work that timed out is still running");
      }
    }
    for (Lane& lane : lanes_) {
      if (lane.stream != nullptr) cann.Call(cann.destroy_stream, lane.stream).IgnoreError();
      lane = {};
    }
    weights_.Clear();
    device_memory_.ReleaseIdle();
    pinned_memory_.ReleaseIdle();
    cann.Call(cann.destroy_context, std::exchange(context_, nullptr)).IgnoreError();
  }
  if (std::exchange(device_set_, false)) cann.Call(cann.reset_device, id_).IgnoreError();
  return absl::OkStatus();
}

absl::Status Npu::Run(int stream, const std::vector<Call>& calls, const KeptWeights::Owner& owner) {
  const std::shared_lock lock(open_mutex_);
  QUANTD_RETURN_IF_ERROR(fault());
  if (calls.empty()) return absl::OkStatus();
  absl::Status status = RunOn(lanes_[stream], calls, owner);
  // The slabs queued behind this one move on at once, instead of each waiting out the timeout.
  if (IsFault(status)) set_fault(status);
  return status;
}

absl::Status Npu::RunOn(Lane& lane, const std::vector<Call>& calls,
                        const KeptWeights::Owner& owner) {
  QUANTD_RETURN_IF_ERROR(AsFault(cann_->Call(cann_->set_context, context_)));
  lane.unfinished =
      std::make_unique<Batch>(*cann_, device_memory_, pinned_memory_, weights_.Find(owner));
  const absl::Status queued = lane.unfinished->Enqueue(calls, lane.stream);
  QUANTD_RETURN_IF_ERROR(AsFault(Wait(lane, timeout_)));
  const std::unique_ptr<Batch> batch = std::move(lane.unfinished);
  QUANTD_RETURN_IF_ERROR(queued);
  if (batch->weight() != nullptr) weights_.Keep(owner, batch->weight());
  return batch->Collect(calls);
}

absl::Status Npu::Wait(const Lane& lane, std::chrono::milliseconds limit) const {
  return cann_->Call(cann_->wait, lane.stream, static_cast<int32_t>(limit.count()));
}

absl::Status Npu::fault() const {
  const std::lock_guard lock(fault_mutex_);
  return Unshared(fault_);
}

void Npu::set_fault(const absl::Status& fault) {
  const std::lock_guard lock(fault_mutex_);
  fault_ = Unshared(fault);
}

}  // namespace quantd::ascend
