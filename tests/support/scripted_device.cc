#include "tests/support/scripted_device.h"

#include <algorithm>
#include <utility>

#include "base/status_macros.h"
#include "tests/support/progress.h"

namespace quantd::test {

class ScriptedDevice::ScriptedKernel final : public Kernel {
 public:
  ScriptedKernel(ScriptedDevice& device, std::shared_ptr<const Launch> launch,
                 std::unique_ptr<Kernel> cpu)
      : device_(device), launch_(std::move(launch)), cpu_(std::move(cpu)) {}

  void Submit(Slab slab, Done done) override {
    const auto run = [this, slab, done] { done(Run(slab)); };
    if (!device_.script.hold) return run();
    const std::lock_guard lock(device_.mutex_);
    device_.held_.emplace_back(run);
  }

 private:
  absl::Status Run(const Slab& slab) {
    const Script& script = device_.script;
    for (const Buffer& output : slab.outputs) std::fill_n(output.data(), output.size(), 0x5A);
    QUANTD_RETURN_IF_ERROR(script.before(*launch_, slab));
    if (script.compute) {
      script.compute(*launch_, slab);
    } else {
      Progress computed;
      cpu_->Submit(slab, [&computed](const absl::Status&) { computed.Signal(); });
      computed.Wait();
    }
    script.after(*launch_, slab);
    return absl::OkStatus();
  }

  ScriptedDevice& device_;
  const std::shared_ptr<const Launch> launch_;
  const std::unique_ptr<Kernel> cpu_;
};

ScriptedDevice::ScriptedDevice(const std::string& name, bool exact)
    : info_{name.substr(0, name.find(':')), name, "scripted", exact} {}

absl::StatusOr<std::unique_ptr<Kernel>> ScriptedDevice::Prepare(
    std::shared_ptr<const Launch> launch) {
  QUANTD_ASSIGN_OR_RETURN(std::unique_ptr<Kernel> cpu, cpu_->Prepare(launch));
  return std::make_unique<ScriptedKernel>(*this, std::move(launch), std::move(cpu));
}

size_t ScriptedDevice::held() const {
  const std::lock_guard lock(mutex_);
  return held_.size();
}

void ScriptedDevice::Release(size_t index) {
  std::unique_lock lock(mutex_);
  const std::function<void()> run = std::move(held_.at(index));
  held_.erase(held_.begin() + static_cast<ptrdiff_t>(index));
  lock.unlock();
  run();
}

void ScriptedDevice::ReleaseAll() {
  while (held() > 0) Release();
}

ScriptedDevice& AddScripted(Devices& devices, const std::string& name, bool exact) {
  return static_cast<ScriptedDevice&>(
      *devices.emplace_back(std::make_unique<ScriptedDevice>(name, exact)));
}

}  // namespace quantd::test
