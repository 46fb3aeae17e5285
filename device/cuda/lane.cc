#include "device/cuda/lane.h"

#include <algorithm>
#include <cstring>
#include <thread>

#include "absl/strings/str_format.h"
#include "base/math.h"
#include "base/status_macros.h"
#include "device/cuda/matmul.h"
#include "device/cuda/routing.h"

namespace quantd::cuda {
namespace {

using Clock = std::chrono::steady_clock;

// Room for a part's inputs, its outputs and its scratch memory.
constexpr int64_t kWorkspacePerStagingByte = 5;

// A small part is done sooner than a thread could sleep and wake. During a larger one, the core is
// better spent on another lane's copying.
constexpr std::chrono::microseconds kSpinTime(30);
constexpr std::chrono::microseconds kNapTime(50);

}  // namespace

// Arrays laid end to end, so that one copy moves them all.
class Lane::Layout {
 public:
  template <class Arrays>
  explicit Layout(const Arrays& arrays) {
    for (size_t i = 0; i < arrays.size(); ++i) {
      starts_[i] = bytes_;
      sizes_[i] = static_cast<int64_t>(arrays[i].size());
      bytes_ += RoundUp(sizes_[i], kAlignment);
    }
  }

  int64_t bytes() const { return bytes_; }

  DeviceArrays At(uint8_t* base) const {
    DeviceArrays arrays = {};
    for (size_t i = 0; i < arrays.size(); ++i) {
      if (sizes_[i] > 0) arrays[i] = base + starts_[i];
    }
    return arrays;
  }

  // Calls `visit(array, offset in it, offset in the window, size)` for what lies in a window.
  template <class Visitor>
  void ForEachIn(int64_t window_start, int64_t window_size, const Visitor& visit) const {
    for (size_t i = 0; i < sizes_.size(); ++i) {
      const int64_t start = std::max(starts_[i], window_start);
      const int64_t end = std::min(starts_[i] + sizes_[i], window_start + window_size);
      if (start < end) visit(i, start - starts_[i], start - window_start, end - start);
    }
  }

 private:
  static constexpr int64_t kAlignment = 4 * kArrayAlignment;  // The GPU's cache line.

  std::array<int64_t, std::tuple_size_v<DeviceArrays>> starts_ = {};
  std::array<int64_t, std::tuple_size_v<DeviceArrays>> sizes_ = {};
  int64_t bytes_ = 0;
};

absl::StatusOr<std::unique_ptr<Lane>> Lane::Open(const Gpu& gpu, int64_t staging_bytes,
                                                 std::chrono::milliseconds timeout) {
  QUANTD_RETURN_IF_ERROR(gpu.Select());
  cudaStream_t stream = nullptr;
  QUANTD_RETURN_IF_ERROR(Check(cudaStreamCreate(&stream), "creating a stream"));
  // Kernels write straight to the second half of the pinned memory, so it must start aligned.
  return std::unique_ptr<Lane>(
      new Lane(gpu, stream, RoundUp(staging_bytes, kArrayAlignment), timeout));
}

Lane::~Lane() {
  workspace_.reset();
  // Freeing pinned memory waits for the GPU without a limit, so a hung one keeps it.
  if (pinned_ != nullptr && Wait().ok()) {
    LogIfFailed(cudaFreeHost(pinned_), "freeing pinned memory");
  }
  LogIfFailed(cudaStreamDestroy(stream_), "destroying a stream");
}

absl::StatusOr<Residents> Lane::Upload(const HostArrays& residents) {
  const Layout layout(residents);
  if (layout.bytes() == 0) return Residents{};
  QUANTD_RETURN_IF_ERROR(MakeReady());
  QUANTD_ASSIGN_OR_RETURN(const DeviceMemory memory, gpu_.Allocate(layout.bytes(), stream_));
  QUANTD_RETURN_IF_ERROR(Send(residents, layout, memory.get()));
  QUANTD_RETURN_IF_ERROR(Wait());  // Other lanes read them too.
  sending_ = false;
  return Residents{memory, layout.At(memory.get())};
}

absl::StatusOr<Residents> Lane::Prepare(const Computation& computation) {
  QUANTD_ASSIGN_OR_RETURN(Residents residents, Upload(ResidentsOf(computation)));
  const auto* c = computation.If<QuantMatmul>();
  const int64_t bytes = c == nullptr ? 0 : DecodedWeightBytes(*c, residents.arrays);
  if (bytes == 0) return residents;
  QUANTD_RETURN_IF_ERROR(gpu_.Select());
  QUANTD_ASSIGN_OR_RETURN(residents.decoded_weight, gpu_.Allocate(bytes, stream_));
  QUANTD_RETURN_IF_ERROR(Check(
      DecodeWeight(*c, residents.decoded_weight.get(), residents.arrays, stream_), "decoding x2"));
  QUANTD_RETURN_IF_ERROR(Wait());
  return residents;
}

absl::Status Lane::Run(const Launch& launch, const DeviceArrays& residents, const Slab& slab) {
  const Layout inputs(slab.inputs);
  const Layout outputs(slab.outputs);
  if (outputs.bytes() == 0) return absl::OkStatus();
  QUANTD_RETURN_IF_ERROR(MakeReady());
  DeviceMemory memory = workspace_;
  const int64_t bytes =
      inputs.bytes() + outputs.bytes() + ScratchBytes(launch.computation, slab.num_units);
  if (bytes > kWorkspacePerStagingByte * staging_bytes_) {
    QUANTD_ASSIGN_OR_RETURN(memory, gpu_.Allocate(bytes, stream_));
  }
  // Working straight on the staging memory saves two copies, and their start-up time on the bus.
  const bool direct = SuitsHostMemory(launch.computation) &&
                      std::max(inputs.bytes(), outputs.bytes()) <= staging_bytes_;
  uint8_t* const source = direct ? outbox() : memory.get();
  uint8_t* const target = direct ? inbox() : memory.get() + inputs.bytes();
  const DeviceSlab on_device = {.first_unit = slab.first_unit,
                                .num_units = slab.num_units,
                                .residents = residents,
                                .inputs = inputs.At(source),
                                .outputs = outputs.At(target),
                                .scratch = memory.get() + inputs.bytes() + outputs.bytes()};
  QUANTD_RETURN_IF_ERROR(Send(slab.inputs, inputs, source));
  QUANTD_RETURN_IF_ERROR(EnqueueSlab(launch, on_device, stream_));
  return Receive(target, outputs, slab.outputs);
}

absl::Status Lane::Download(const uint8_t* from, const Buffer& to) {
  QUANTD_RETURN_IF_ERROR(MakeReady());
  const absl::Span<const Buffer> arrays(&to, 1);
  return Receive(from, Layout(arrays), arrays);
}

absl::Status Lane::Wait(std::chrono::duration<double> allowance) const {
  const std::chrono::duration<double, std::milli> limit = timeout_ + allowance;
  const Clock::time_point start = Clock::now();
  while (true) {
    const cudaError_t state = cudaStreamQuery(stream_);
    if (state != cudaErrorNotReady) return Check(state, "running a slab");
    const Clock::duration waited = Clock::now() - start;
    if (waited > limit) {
      return absl::DeadlineExceededError(
          absl::StrFormat("the GPU did not finish within %.0f ms", limit.count()));
    }
    if (waited < kSpinTime) {
      std::this_thread::yield();
    } else {
      std::this_thread::sleep_for(kNapTime);
    }
  }
}

absl::Status Lane::MakeReady() {
  QUANTD_RETURN_IF_ERROR(gpu_.Select());
  if (pinned_ == nullptr) {
    void* pinned = nullptr;
    QUANTD_RETURN_IF_ERROR(Check(cudaMallocHost(&pinned, 2 * staging_bytes_), "pinning memory"));
    pinned_ = static_cast<uint8_t*>(pinned);
  }
  if (workspace_ == nullptr) {
    QUANTD_ASSIGN_OR_RETURN(workspace_,
                            gpu_.Allocate(kWorkspacePerStagingByte * staging_bytes_, stream_));
  }
  return absl::OkStatus();
}

absl::Status Lane::Send(absl::Span<const absl::Cord> arrays, const Layout& layout, uint8_t* to) {
  for (int64_t start = 0; start < layout.bytes(); start += staging_bytes_) {
    const int64_t window = std::min(staging_bytes_, layout.bytes() - start);
    if (sending_) QUANTD_RETURN_IF_ERROR(Wait());
    layout.ForEachIn(start, window,
                     [&](size_t array, int64_t offset, int64_t staged, int64_t size) {
                       CopyTo(arrays[array].Subcord(offset, size), outbox() + staged);
                     });
    sending_ = true;
    if (to == outbox()) break;
    QUANTD_RETURN_IF_ERROR(
        Check(cudaMemcpyAsync(to + start, outbox(), window, cudaMemcpyHostToDevice, stream_),
              "uploading"));
  }
  return absl::OkStatus();
}

absl::Status Lane::Receive(const uint8_t* from, const Layout& layout,
                           absl::Span<const Buffer> arrays) {
  for (int64_t start = 0; start < layout.bytes(); start += staging_bytes_) {
    const int64_t window = std::min(staging_bytes_, layout.bytes() - start);
    if (from != inbox()) {
      QUANTD_RETURN_IF_ERROR(
          Check(cudaMemcpyAsync(inbox(), from + start, window, cudaMemcpyDeviceToHost, stream_),
                "downloading"));
    }
    QUANTD_RETURN_IF_ERROR(Wait());
    sending_ = false;
    layout.ForEachIn(start, window,
                     [&](size_t array, int64_t offset, int64_t staged, int64_t size) {
                       std::memcpy(arrays[array].data() + offset, inbox() + staged, size);
                     });
  }
  return absl::OkStatus();
}

}  // namespace quantd::cuda
