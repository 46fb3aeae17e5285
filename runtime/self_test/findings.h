#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "device/device.h"

namespace quantd {

// How a device did on the samples of one kind of launch.
struct Finding {
  int64_t elements = 0;
  int64_t near_ties = 0;  // Elements that differ from the CPU's in a way that is allowed.
  // kDataLoss for a wrong answer. Any other error is why there was no answer.
  absl::Status verdict;
};

// For each kind of launch that the device claimed.
using Findings = std::map<std::string, Finding>;

// Tests a device. An error means that it could not be tested at all.
using Examiner = std::function<absl::StatusOr<Findings>(Device&)>;

}  // namespace quantd
