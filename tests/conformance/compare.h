// Judges a device's outputs. An error describes the call and its first wrong elements.
#pragma once

#include <cstdint>
#include <string>

#include "absl/status/status.h"
#include "tests/support/run_op.h"

namespace quantd::test {

// Returns a line such as "quantize x=float32[2, 3] scales=float32[1]{0.5} --dtype int8".
std::string Describe(const OpCall& call);

// Every tensor of `want` must be in `got`, byte for byte.
absl::Status MatchBytes(const OpCall& call, const Tensors& want, const Tensors& got);

// `got` must be what the reference gives, except that any NaN stands for another. A device that is
// not `exact` may also differ near ties, as docs/operators.md lists under "Devices".
absl::Status MatchReference(const OpCall& call, const Tensors& got, bool exact);

// Holds flat_quant to its tolerance for the order of summation.
class FlatQuantSample {
 public:
  explicit FlatQuantSample(bool exact) : exact_(exact) {}

  // Checks what must hold for each element, and counts those that differ at all.
  absl::Status Add(const OpCall& call, const Tensors& got);

  // Checks that few enough differ.
  absl::Status CheckShares() const;

 private:
  struct Tally {
    int64_t total = 0;
    int64_t different = 0;
    std::string example;
  };

  bool exact_;
  Tally codes_;
  Tally mx_scales_;
};

}  // namespace quantd::test
