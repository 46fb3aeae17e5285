#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <string>

#include "device/cpu/cpu_device.h"
#include "device/device.h"

namespace quantd::test {

// A device that computes as the CPU does, but holds, reorders, fails or spoils slabs as a test
// says.
class ScriptedDevice final : public Device {
 public:
  struct Script {
    std::function<absl::Status(const Launch&)> claim = [](const Launch&) {
      return absl::OkStatus();
    };
    // Runs before a slab is computed. An error fails the slab, and scribbles over its outputs.
    std::function<absl::Status(const Launch&, const Slab&)> before =
        [](const Launch&, const Slab&) { return absl::OkStatus(); };
    // Replaces the CPU's kernel.
    std::function<void(const Launch&, const Slab&)> compute;
    // Runs after a slab is computed, and may change its outputs.
    std::function<void(const Launch&, const Slab&)> after = [](const Launch&, const Slab&) {};
    std::function<absl::Status()> reset = [] { return absl::OkStatus(); };
    // Keeps slabs until Release, instead of running them within Submit.
    bool hold = false;
  };

  // The kind is what comes before any colon in `name`.
  explicit ScriptedDevice(const std::string& name, bool exact = true);

  const DeviceInfo& info() const override { return info_; }
  absl::Status Claim(const Launch& launch) const override { return script.claim(launch); }
  absl::StatusOr<std::unique_ptr<Kernel>> Prepare(std::shared_ptr<const Launch> launch) override;
  absl::Status Reset() override { return script.reset(); }

  void set_slabs_to_fill(int64_t slabs) { info_.slabs_to_fill = slabs; }

  size_t held() const;
  // Runs one held slab on the calling thread. 0 is the oldest.
  void Release(size_t index = 0);
  void ReleaseAll();

  // Change it only while no slab is running.
  Script script;

 private:
  class ScriptedKernel;

  DeviceInfo info_;
  const std::unique_ptr<Device> cpu_ = MakeCpuDevice(1);
  mutable std::mutex mutex_;
  std::deque<std::function<void()>> held_;
};

// Adds a device to `devices`, and returns it for scripting.
ScriptedDevice& AddScripted(Devices& devices, const std::string& name, bool exact = true);

}  // namespace quantd::test
