// The tests' hold on the stand-in for CANN.
//
// What CANN would refuse, the stand-in refuses with CANN's code. What CANN would let through and
// then get wrong, such as freeing memory that a queued task uses, ends the process. So does a leak
// at aclFinalize.
//
// Each aclInit reads the environment:
//   CANN_STAND_IN_CHIP     a name such as Ascend910B3
//   CANN_STAND_IN_DEVICES  how many there are
//   CANN_STAND_IN_FAULTS   for a test in another process, a file of lines such as "2 hang"
//   CANN_STAND_IN_VERSION  a version to report in place of its own, which changes nothing else
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace quantd::stand_in {

enum class Fault : uint8_t {
  kNone,
  kLost,         // Every call fails.
  kHang,         // Kernels wait until the fault is lifted.
  kOutOfMemory,  // Every allocation on the device fails.
  kCrash,        // Kernels fault, which spoils their stream for good.
  kWrong,        // Kernels succeed, with some wrong bytes.
  kBlindToNaN,   // Rows are quantized as if each NaN were 0.
  kNoKernels,    // Operators are refused, as without the chip's ops package.
  kNoLaunch,     // An operator's second phase fails.
};

// Both last until aclFinalize, and may be set before aclInit.
void SetFault(int device, Fault fault);
void SetMemory(int device, int64_t bytes);

// Returns once this many kernels hang on the device at the same time.
void WaitUntilHung(int device, int kernels);
// Returns once no stream has work left.
void WaitUntilIdle();

struct Ledger {
  bool initialized = false;
  // Since the last aclInit.
  int64_t allocations = 0;
  int64_t uploads = 0;
  int64_t discarded_executors = 0;
  std::map<std::string, int64_t> launches;  // By operator.
  std::vector<std::string> refusals;        // Of bad arguments; injected faults do not count.
};
Ledger ReadLedger();

}  // namespace quantd::stand_in
