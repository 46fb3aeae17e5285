// The tests that every device passes. A test program links quantd_conformance and names its
// devices:
//
//   INSTANTIATE_TEST_SUITE_P(Cuda, Conformance,
//                            testing::Values(Subject{.name = "cuda", .make = OpenFirstGpu}),
//                            testing::PrintToStringParamName());
//
// A launch that the device does not claim is counted and passed over, except on the CPU. A test in
// which nothing was claimed is skipped.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <ostream>
#include <string>

#include "absl/status/statusor.h"
#include "device/device.h"
#include "gtest/gtest.h"
#include "tests/conformance/cases.h"

namespace quantd::test {

struct Subject {
  std::string name;  // Letters, digits and underscores.
  // Makes the device for one test. kUnavailable skips the test, and any other error fails it.
  std::function<absl::StatusOr<std::unique_ptr<Device>>()> make;
  // Run before the device is made and after it is destroyed.
  std::function<void()> set_up = [] {};
  std::function<void()> tear_down = [] {};

  friend void PrintTo(const Subject& subject, std::ostream* out) { *out << subject.name; }
};

class Conformance : public testing::TestWithParam<Subject> {
 protected:
  void SetUp() override;
  void TearDown() override;

  bool exact() const { return device_->info().exact; }

  // Returns nothing for a call that is not claimed, or that fails the test.
  std::optional<Tensors> Run(const OpCall& call, const Cutting& cutting = {});

  // For a call that is claimed, and must be refused for its values with these words.
  void ExpectRefusal(const OpCall& call, const std::string& words);

  void ExpectReferenceResults(const Calls& calls);
  // For FlatQuant on data whose sums depend on their order. The calls count as one sample.
  void ExpectReferenceResultsWithinTolerance(const Calls& calls);

  // Ends the use of the device, and undoes the subject's set-up.
  void Release();

 private:
  std::unique_ptr<Device> device_;
  bool released_ = false;
  int claimed_ = 0;
  int unclaimed_ = 0;
  std::string last_refusal_;
};

}  // namespace quantd::test
