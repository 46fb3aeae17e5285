// The state of the stand-in's process: devices, contexts, streams and memory.
#pragma once

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <thread>
#include <vector>

#include "tests/device/ascend/stand_in/control.h"

namespace quantd::stand_in {

// CANN's error codes.
enum Code : int32_t {
  kOk = 0,
  kBadParameter = 100000,
  kNotInitialized = 100001,
  kInitializedTwice = 100002,
  kBadFile = 100003,
  kBadDevice = 107001,
  kNoContext = 107002,
  kWrongContext = 107003,
  kUnaligned = 107008,
  kNullArgument = 161001,
  kInvalidArgument = 161002,
  kNotSupported = 207000,
  kAllocationFailed = 207001,
  kHeartbeatLost = 507010,
  kCoreException = 507015,
  kSetUpFailed = 507033,
  kWaitTimedOut = 507046,
  kInternalError = 561000,
  kNoKernel = 561003,
};

enum class Family : uint8_t { kOther, k910, k310P, kA2, k950 };  // An A3 computes like an A2.

inline constexpr int kHost = -1;

struct Allocation {
  Allocation(int device, size_t size);
  Allocation(const Allocation&) = delete;
  ~Allocation();

  const int device;
  const size_t size;
  // What the caller gets. For device memory it is a range that faults when it is touched.
  uint8_t* address = nullptr;
  uint8_t* contents = nullptr;
};

// Part of an allocation, which counts as in use while this exists.
struct Region {
  std::shared_ptr<Allocation> allocation;
  uint8_t* bytes = nullptr;
};

struct Context {
  int device = 0;
};

struct Task {
  bool is_kernel = false;
  std::function<void(Fault)> run;
};

struct Stream {
  explicit Stream(Context* context);

  Context* const context;
  const int device;
  const bool saturates;
  std::deque<Task> tasks;  // With the running one.
  Code error = kOk;
  bool closing = false;
  std::thread worker;
};

struct Npu {
  Fault fault = Fault::kNone;
  int64_t capacity = int64_t{1} << 30;
  int64_t used = 0;
  int times_set = 0;
  int hung = 0;
  bool has_infinity = false;
};

// Hold `mutex` for everything but the chip's name and family, and the release.
struct Machine {
  Fault FaultOf(int device);
  // The context of the calling thread, if it still exists.
  Context* CurrentContext() const;
  // Checks that the calling thread has a context on a device that is not lost, and that any
  // `stream` is one of that context.
  Code CheckThread();
  Code CheckStream(Stream* stream);
  // Ends the process unless the range lies in one allocation of `device`.
  Region Resolve(const void* address, size_t size, int device, const std::string& what) const;

  std::mutex mutex;
  std::condition_variable changed;

  std::string soc_name;
  Family family = Family::kOther;
  int release = 0;  // 91 is CANN 9.1.
  int device_count = 0;
  std::string fault_file;
  bool caches_launches = true;

  std::map<int, Npu> npus;
  std::set<Context*> contexts;
  std::set<Stream*> streams;
  std::map<const uint8_t*, std::shared_ptr<Allocation>> allocations;
  std::set<const void*> tensors;
  std::set<const void*> executors;
  Ledger ledger;
};

Machine& TheMachine();

struct ThreadState {
  Context* context = nullptr;
  std::string error;
};
ThreadState& ThisThread();

// Both leave `why` for aclGetRecentErrMsg. A refusal also goes in the ledger, so it needs the
// mutex.
Code Fail(Code code, const std::string& why);
Code Refuse(Code code, const std::string& why);

[[noreturn]] void Misuse(const std::string& what);

}  // namespace quantd::stand_in
