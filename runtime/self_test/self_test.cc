#include "runtime/self_test/self_test.h"

#include <memory>
#include <utility>

#include "base/errors.h"
#include "base/status_macros.h"
#include "device/cpu/cpu_device.h"
#include "runtime/self_test/calibration.h"
#include "runtime/self_test/judge.h"
#include "runtime/self_test/quant_matmul.h"
#include "runtime/self_test/run_launch.h"
#include "runtime/self_test/samples.h"

namespace quantd {
namespace {

// A device that faults on this many samples in a row is broken, and not just one of its kernels.
constexpr int kMostFaultsInARow = 3;
// The long form has samples of each of these sizes, in this many slabs.
constexpr int64_t kLongSizes[] = {1, 3, 32};
constexpr int64_t kLongSlabs = 3;

using Sampler = std::vector<Computation> (*)(int64_t size);
using Runner =
    std::function<absl::StatusOr<std::vector<Buffer>>(const Launch&, const std::vector<Buffer>&)>;

// Adds the samples of one size to `findings`. `go_on` decides, from how a sample's run ended,
// whether the test can continue.
absl::Status TestSamples(Device& device, Sampler sampler, int64_t size, const Runner& run,
                         const std::function<absl::Status(const absl::Status&)>& go_on,
                         Findings& findings) {
  const std::unique_ptr<Device> cpu = MakeCpuDevice(1);
  auto seed = static_cast<uint32_t>(size << 16);
  for (Computation& sample : sampler(size)) {
    const Launch launch = MakeLaunch(std::move(sample));
    ++seed;
    if (!device.Claim(launch).ok()) continue;
    const std::string kind = launch.computation.kind();
    Finding& total = findings[kind];
    if (!total.verdict.ok()) continue;

    const auto test = [&](const std::vector<Buffer>& inputs, bool may_decline) {
      const absl::StatusOr<std::vector<Buffer>> outputs = run(launch, inputs);
      // Lack of memory says nothing about the kernel.
      const bool is_inconclusive = absl::IsResourceExhausted(outputs.status());
      QUANTD_RETURN_IF_ERROR(
          WithContext("its self-test stopped at '" + kind + "'",
                      is_inconclusive ? outputs.status() : go_on(outputs.status())));
      if (outputs.ok()) {
        const Finding finding = Judge(*cpu, launch, inputs, *outputs, device.info().exact);
        total = {total.elements + finding.elements, total.near_ties + finding.near_ties,
                 finding.verdict};
      } else if (!may_decline || !absl::IsUnimplemented(outputs.status())) {
        total.verdict = absl::UnavailableError(outputs.status().message());
      }
      return absl::OkStatus();
    };
    const bool is_first_of_kind = total.elements == 0;
    const std::vector<Buffer> inputs = SampleInputs(*cpu, launch, seed);
    QUANTD_RETURN_IF_ERROR(test(inputs, /*may_decline=*/false));

    // No document says that a NaN survives Huawei's vector maximum, and the scale must show it.
    if (device.info().exact || !is_first_of_kind || !total.verdict.ok()) continue;
    const std::vector<Buffer> with_nan = WithNaN(*cpu, launch, inputs);
    if (!with_nan.empty()) QUANTD_RETURN_IF_ERROR(test(with_nan, /*may_decline=*/true));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Findings> AdmissionSelfTest(Device& device) {
  const auto run = [&](const Launch& launch, const std::vector<Buffer>& inputs) {
    absl::StatusOr<std::vector<Buffer>> outputs = RunLaunch(device, launch, inputs);
    // A fault that does not come again was not the kernel's.
    if (IsFault(outputs.status()) && device.Reset().ok())
      outputs = RunLaunch(device, launch, inputs);
    return outputs;
  };
  int faults_in_a_row = 0;
  const auto go_on = [&](const absl::Status& outcome) {
    faults_in_a_row = IsFault(outcome) ? faults_in_a_row + 1 : 0;
    if (faults_in_a_row == 0) return absl::OkStatus();
    return faults_in_a_row < kMostFaultsInARow ? device.Reset() : outcome;
  };
  Findings findings;
  QUANTD_RETURN_IF_ERROR(TestSamples(device, SampleComputations, 1, run, go_on, findings));
  return findings;
}

absl::StatusOr<Findings> LibrarySelfTest(Device& device) {
  const auto run = [&](const Launch& launch, const std::vector<Buffer>& inputs) {
    return RunLaunch(device, launch, inputs);
  };
  const auto go_on = [](const absl::Status& outcome) {
    return IsFault(outcome) ? outcome : absl::OkStatus();
  };
  Findings findings;
  for (const Sampler sampler : {CalibrationSamples, QuantMatmulSamples})
    QUANTD_RETURN_IF_ERROR(TestSamples(device, sampler, 1, run, go_on, findings));
  return findings;
}

absl::StatusOr<Findings> LongSelfTest(Device& device, const std::function<bool()>& cancelled) {
  const auto run = [&](const Launch& launch, const std::vector<Buffer>& inputs) {
    return RunLaunch(device, launch, inputs, kLongSlabs);
  };
  const auto go_on = [&](const absl::Status& outcome) {
    if (IsFault(outcome)) return outcome;
    return cancelled() ? absl::CancelledError("the caller has gone") : absl::OkStatus();
  };
  Findings findings;
  for (const int64_t size : kLongSizes) {
    for (const Sampler sampler : {SampleComputations, CalibrationSamples, QuantMatmulSamples})
      QUANTD_RETURN_IF_ERROR(TestSamples(device, sampler, size, run, go_on, findings));
  }
  return findings;
}

}  // namespace quantd
