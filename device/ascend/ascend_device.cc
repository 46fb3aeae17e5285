#include "device/ascend/ascend_device.h"

#include <chrono>
#include <cstdlib>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "base/errors.h"
#include "base/log.h"
#include "base/math.h"
#include "base/status_macros.h"
#include "base/text.h"
#include "device/ascend/npu.h"
#include "device/ascend/recipes/recipe.h"
#include "device/run_in_parts.h"
#include "device/worker_pool.h"

namespace quantd::ascend {
namespace {

// One slab can be on its way up, one computing and one on its way down.
constexpr int kStreams = 3;
// Bounds the staging memory of a large slab, and lets its parts overlap too.
constexpr int64_t kPartBytes = 4 * kMiB;

constexpr char kTimeoutVariable[] = "QUANTD_ASCEND_TIMEOUT_MS";
constexpr std::chrono::seconds kDefaultTimeout(30);

absl::StatusOr<std::chrono::milliseconds> Timeout() {
  const char* text = std::getenv(kTimeoutVariable);
  if (text == nullptr) return kDefaultTimeout;
  int32_t milliseconds = 0;
  if (!absl::SimpleAtoi(text, &milliseconds) || milliseconds <= 0) {
    return Invalid("%s is %s; give a whole number of milliseconds, from 1 to %d", kTimeoutVariable,
                   Quote(text), INT32_MAX);
  }
  return std::chrono::milliseconds(milliseconds);
}

void KeepUntilExit(Npu* npu) {
  static std::mutex mutex;
  static auto* const kept = new std::vector<Npu*>();
  const std::lock_guard lock(mutex);
  kept->push_back(npu);
}

// Freeing memory that a hung kernel may yet write would corrupt its next owner, so it is kept.
struct CloseOrKeep {
  void operator()(Npu* npu) const {
    if (const absl::Status closed = npu->Close(); !closed.ok()) {
      Log(LogLevel::kWarning, "an NPU is left open: %s", closed.message());
      return KeepUntilExit(npu);
    }
    delete npu;
  }
};
using OwnedNpu = std::unique_ptr<Npu, CloseOrKeep>;

class AscendKernel final : public Kernel {
 public:
  AscendKernel(std::shared_ptr<const Launch> launch, Recipe recipe, Npu& npu, WorkerPool& workers)
      : launch_(std::move(launch)), recipe_(std::move(recipe)), npu_(npu), workers_(workers) {}

  void Submit(Slab slab, Done done) override {
    const auto run = [this](const Slab& part, int worker) {
      return npu_.Run(worker, recipe_(part), lifetime_);
    };
    RunInParts(workers_, launch_->partition, std::move(slab), kPartBytes, run, std::move(done));
  }

 private:
  const std::shared_ptr<const Launch> launch_;  // The recipe refers to it.
  const Recipe recipe_;
  Npu& npu_;
  WorkerPool& workers_;
  const std::shared_ptr<const void> lifetime_ = std::make_shared<char>();
};

class AscendDevice final : public Device {
 public:
  AscendDevice(DeviceInfo info, const Chip& chip, OwnedNpu npu)
      : info_(std::move(info)), target_{npu->cann(), chip}, npu_(std::move(npu)) {}

  const DeviceInfo& info() const override { return info_; }
  MemoryUse memory_use() const override { return npu_->memory_use(); }

  absl::Status Claim(const Launch& launch) const override {
    return RecipeFor(launch.computation, target_).status();
  }

  absl::StatusOr<std::unique_ptr<Kernel>> Prepare(std::shared_ptr<const Launch> launch) override {
    QUANTD_ASSIGN_OR_RETURN(Recipe recipe, RecipeFor(launch->computation, target_));
    return std::make_unique<AscendKernel>(std::move(launch), std::move(recipe), *npu_, workers_);
  }

  absl::Status Reset() override { return npu_->Open(); }

 private:
  const DeviceInfo info_;
  const Target target_;
  const OwnedNpu npu_;
  WorkerPool workers_{kStreams};  // Last, so that it finishes its slabs first.
};

absl::StatusOr<Devices> OpenAll() {
  QUANTD_ASSIGN_OR_RETURN(const std::chrono::milliseconds timeout, Timeout());
  QUANTD_ASSIGN_OR_RETURN(const std::shared_ptr<const Cann> cann, Cann::Load());
  uint32_t count = 0;
  const absl::Status counted = cann->Call(cann->device_count, &count);
  if (!counted.ok() || count == 0) {
    return absl::NotFoundError(
        absl::StrCat("CANN shows no NPU; check the driver, /dev/davinci* and "
                     "ASCEND_RT_VISIBLE_DEVICES",
                     counted.ok() ? "" : "; ", counted.message()));
  }

  std::vector<OwnedNpu> npus;
  for (int32_t id = 0; std::cmp_less(id, count); ++id) {
    // An NPU remembers why it did not open, and tells the first slab.
    npus.emplace_back(new Npu(cann, id, kStreams, timeout))->Open().IgnoreError();
  }
  const absl::string_view soc_name = absl::NullSafeStringView(cann->soc_name.call());
  const Chip* chip = FindChip(soc_name);
  if (chip == nullptr) {
    return absl::NotFoundError(
        absl::StrCat("the NPU is ", Quote(soc_name),
                     ", but the operators need a 310P, a 910, an A2, an A3 or a 950"));
  }

  const std::string version = cann->version().empty() ? "" : ", CANN " + cann->version();
  Devices devices;
  for (OwnedNpu& npu : npus) {
    DeviceInfo info = {.kind = "ascend",
                       .name = absl::StrCat("ascend:", devices.size()),
                       .description = absl::StrCat(soc_name, ", ", chip->family, version),
                       .exact = false};
    devices.push_back(std::make_unique<AscendDevice>(std::move(info), *chip, std::move(npu)));
  }
  return devices;
}

}  // namespace
}  // namespace quantd::ascend

namespace quantd {

absl::StatusOr<Devices> OpenAscendDevices() { return ascend::OpenAll(); }

}  // namespace quantd
