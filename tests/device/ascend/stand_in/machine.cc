#include "tests/device/ascend/stand_in/machine.h"

#include <sys/mman.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fstream>

namespace quantd::stand_in {
namespace {

constexpr uint8_t kUninitialized = 0xCD;
// Nothing signals a change of the fault file.
constexpr std::chrono::milliseconds kFilePoll(20);

Fault FaultNamed(const std::string& name) {
  static const std::map<std::string, Fault> faults = {{"lost", Fault::kLost},
                                                      {"hang", Fault::kHang},
                                                      {"out_of_memory", Fault::kOutOfMemory},
                                                      {"wrong", Fault::kWrong}};
  if (!faults.contains(name)) Misuse("there is no fault called " + name);
  return faults.at(name);
}

void Work(Stream& stream) {
  Machine& machine = TheMachine();
  std::unique_lock lock(machine.mutex);
  while (true) {
    machine.changed.wait(lock, [&] { return stream.closing || !stream.tasks.empty(); });
    if (stream.closing) return;
    const Task& task = stream.tasks.front();
    Fault fault = machine.FaultOf(stream.device);
    if (task.is_kernel && fault == Fault::kHang) {
      ++machine.npus[stream.device].hung;
      machine.changed.notify_all();
      while ((fault = machine.FaultOf(stream.device)) == Fault::kHang) {
        machine.changed.wait_for(lock, kFilePoll);
      }
      --machine.npus[stream.device].hung;
    }
    if (fault == Fault::kLost) {
      stream.error = kHeartbeatLost;
    } else if (task.is_kernel && fault == Fault::kCrash) {
      stream.error = kCoreException;
    } else {
      lock.unlock();
      task.run(fault);
      lock.lock();
    }
    stream.tasks.pop_front();
    machine.changed.notify_all();
  }
}

}  // namespace

Allocation::Allocation(int device, size_t size) : device(device), size(size) {
  contents = static_cast<uint8_t*>(std::aligned_alloc(64, (size + 63) / 64 * 64));
  std::memset(contents, kUninitialized, size);
  address = contents;
  if (device == kHost) return;
  address =
      static_cast<uint8_t*>(mmap(nullptr, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  if (address == MAP_FAILED) Misuse("the host has no addresses left");
}

Allocation::~Allocation() {
  if (device != kHost) munmap(address, size);
  std::free(contents);
}

Stream::Stream(Context* context)
    : context(context),
      device(context->device),
      saturates(!TheMachine().npus[device].has_infinity),
      worker(Work, std::ref(*this)) {}

Fault Machine::FaultOf(int device) {
  if (fault_file.empty()) return npus[device].fault;
  std::ifstream lines(fault_file);
  std::string name;
  for (int listed = 0; lines >> listed >> name;) {
    if (listed == device) return FaultNamed(name);
  }
  return Fault::kNone;
}

Context* Machine::CurrentContext() const {
  return contexts.contains(ThisThread().context) ? ThisThread().context : nullptr;
}

Code Machine::CheckThread() {
  if (CurrentContext() == nullptr) return Refuse(kNoContext, "the thread has no context");
  if (FaultOf(CurrentContext()->device) == Fault::kLost)
    return Fail(kHeartbeatLost, "no heartbeat");
  return kOk;
}

Code Machine::CheckStream(Stream* stream) {
  if (!streams.contains(stream)) Misuse("a stream that does not exist is used");
  if (CurrentContext() != nullptr && CurrentContext() != stream->context) {
    return Refuse(kWrongContext, "the stream is of another context");
  }
  return CheckThread();
}

Region Machine::Resolve(const void* address, size_t size, int device,
                        const std::string& what) const {
  const auto* first = static_cast<const uint8_t*>(address);
  if (const auto after = allocations.upper_bound(first); after != allocations.begin()) {
    const std::shared_ptr<Allocation>& allocation = std::prev(after)->second;
    const size_t offset = first - allocation->address;
    if (allocation->device == device && offset + size <= allocation->size) {
      return {allocation, allocation->contents + offset};
    }
  }
  Misuse(what + " is not within " + (device == kHost ? "pinned" : "this device's") + " memory");
}

// Never destroyed, because a hung stream's thread may outlive main.
Machine& TheMachine() {
  static auto* machine = new Machine;
  return *machine;
}

ThreadState& ThisThread() {
  thread_local ThreadState state;
  return state;
}

Code Fail(Code code, const std::string& why) {
  ThisThread().error = why + "\n";
  return code;
}

Code Refuse(Code code, const std::string& why) {
  TheMachine().ledger.refusals.push_back(why);
  return Fail(code, why);
}

void Misuse(const std::string& what) {
  std::fprintf(stderr, "CANN misused: %s\n", what.c_str());
  std::abort();
}

void SetFault(int device, Fault fault) {
  const std::lock_guard lock(TheMachine().mutex);
  TheMachine().npus[device].fault = fault;
  TheMachine().changed.notify_all();
}

void SetMemory(int device, int64_t bytes) {
  const std::lock_guard lock(TheMachine().mutex);
  TheMachine().npus[device].capacity = bytes;
}

void WaitUntilHung(int device, int kernels) {
  std::unique_lock lock(TheMachine().mutex);
  TheMachine().changed.wait(lock, [&] { return TheMachine().npus[device].hung >= kernels; });
}

void WaitUntilIdle() {
  Machine& machine = TheMachine();
  std::unique_lock lock(machine.mutex);
  machine.changed.wait(lock, [&] {
    return std::ranges::all_of(machine.streams, [](Stream* s) { return s->tasks.empty(); });
  });
}

Ledger ReadLedger() {
  const std::lock_guard lock(TheMachine().mutex);
  return TheMachine().ledger;
}

}  // namespace quantd::stand_in
