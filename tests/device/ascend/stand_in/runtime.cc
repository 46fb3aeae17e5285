// libacl_rt.so, or libascendcl.so.
#include <dlfcn.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <utility>

#include "tests/device/ascend/stand_in/machine.h"

namespace quantd::stand_in {
namespace {

Machine& machine = TheMachine();

std::string Variable(const char* name, const char* otherwise) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : otherwise;
}

Family FamilyOf(const std::string& soc_name) {
  static const std::map<std::string, Family> families = {{"Ascend910B", Family::k910},
                                                         {"Ascend310P3", Family::k310P},
                                                         {"Ascend910B3", Family::kA2},
                                                         {"Ascend910_9391", Family::kA2},
                                                         {"Ascend950PR_9599", Family::k950}};
  return families.contains(soc_name) ? families.at(soc_name) : Family::kOther;
}

// The name of the folder that this library was loaded from, such as "9.1".
std::string ReleaseName() {
  Dl_info library = {};
  dladdr(reinterpret_cast<void*>(&FamilyOf), &library);
  const std::string name = std::filesystem::path(library.dli_fname).parent_path().filename();
  return name == "old" ? "8.5" : name;
}

Code CheckDevice(int32_t device) {
  if (!machine.ledger.initialized) return Refuse(kNotInitialized, "aclInit has not been called");
  if (device < 0 || device >= machine.device_count) return Refuse(kBadDevice, "no such device");
  return machine.FaultOf(device) == Fault::kLost ? Fail(kSetUpFailed, "no answer") : kOk;
}

Code Allocate(void** address, size_t size, bool pinned) {
  const std::lock_guard lock(machine.mutex);
  if (const Code code = machine.CheckThread()) return code;
  if (size == 0) return Refuse(kBadParameter, "an allocation of no bytes");
  const int device = pinned ? kHost : machine.CurrentContext()->device;
  if (!pinned) {
    Npu& npu = machine.npus[device];
    if (machine.FaultOf(device) == Fault::kOutOfMemory ||
        std::cmp_greater(npu.used + size, npu.capacity)) {
      if (!machine.fault_file.empty()) std::fprintf(stderr, "NPU %d has no memory\n", device);
      return Fail(kAllocationFailed, "no memory");
    }
    npu.used += static_cast<int64_t>(size);
  }
  const auto allocation = std::make_shared<Allocation>(device, size);
  machine.allocations[allocation->address] = allocation;
  ++machine.ledger.allocations;
  *address = allocation->address;
  return kOk;
}

Code Free(void* address, bool pinned) {
  const std::lock_guard lock(machine.mutex);
  if (machine.CurrentContext() == nullptr) return machine.CheckThread();
  const auto found = machine.allocations.find(static_cast<uint8_t*>(address));
  const int device = pinned ? kHost : machine.CurrentContext()->device;
  if (found == machine.allocations.end() || found->second->device != device) {
    Misuse("memory is freed that was not allocated this way");
  }
  if (found->second.use_count() > 1) Misuse("memory is freed while a queued task uses it");
  if (!pinned) machine.npus[device].used -= static_cast<int64_t>(found->second->size);
  machine.allocations.erase(found);
  return machine.CheckThread();
}

}  // namespace

extern "C" {

int aclInit(const char* /*configuration*/) {
  const std::lock_guard lock(machine.mutex);
  if (machine.ledger.initialized) return kInitializedTwice;
  machine.ledger = {.initialized = true};
  machine.soc_name = Variable("CANN_STAND_IN_CHIP", "Ascend910B3");
  machine.family = FamilyOf(machine.soc_name);
  machine.release = std::stoi(ReleaseName().erase(1, 1));
  machine.device_count = std::stoi(Variable("CANN_STAND_IN_DEVICES", "1"));
  machine.fault_file = Variable("CANN_STAND_IN_FAULTS", "");
  machine.caches_launches = std::getenv("DISABLE_L2_CACHE") == nullptr;
  return kOk;
}

int aclFinalize() {
  const std::lock_guard lock(machine.mutex);
  if (!machine.tensors.empty()) Misuse("a tensor leaked");
  if (!machine.executors.empty()) Misuse("an executor leaked");
  if (!machine.allocations.empty()) Misuse("an allocation leaked");
  if (!machine.contexts.empty()) Misuse("a context leaked");
  for (const auto& [device, npu] : machine.npus) {
    if (npu.times_set != 0) Misuse("a device was set more often than reset");
  }
  machine.npus.clear();
  machine.ledger.initialized = false;
  return kOk;
}

const char* aclGetRecentErrMsg() {
  thread_local std::string taken;
  taken = std::exchange(ThisThread().error, "");
  return taken.empty() ? nullptr : taken.c_str();
}

// CANN reads it from a file in its installation.
int aclsysGetVersionStr(char* package, char* version) {
  if (std::getenv("ASCEND_HOME_PATH") == nullptr || package != std::string("ops_nn"))
    return Fail(kBadFile, "no version.info");
  const std::string own = ReleaseName() + ".0";
  std::snprintf(version, 128, "%s", Variable("CANN_STAND_IN_VERSION", own.c_str()).c_str());
  return kOk;
}

const char* aclrtGetSocName() { return machine.soc_name.c_str(); }

int aclrtGetDeviceCount(uint32_t* count) {
  const std::lock_guard lock(machine.mutex);
  *count = machine.device_count;
  return kOk;
}

int aclrtSetDevice(int32_t device) {
  const std::lock_guard lock(machine.mutex);
  if (const Code code = CheckDevice(device)) return code;
  Npu& npu = machine.npus[device];
  // No source gives the 950's default, so this assumes the worse one.
  if (npu.times_set++ == 0) npu.has_infinity = machine.family == Family::kA2;
  return kOk;
}

int aclrtResetDevice(int32_t device) {
  const std::lock_guard lock(machine.mutex);
  if (--machine.npus[device].times_set < 0) Misuse("a device is reset more often than set");
  for (const Context* context : machine.contexts) {
    if (context->device == device && machine.npus[device].times_set == 0) {
      Misuse("a device is reset before its context is destroyed");
    }
  }
  return CheckDevice(device);
}

int aclrtSetDeviceSatMode(int mode) {
  const std::lock_guard lock(machine.mutex);
  if (const Code code = machine.CheckThread()) return code;
  if (machine.family < Family::kA2) return Fail(kNotSupported, "this chip always saturates");
  machine.npus[machine.CurrentContext()->device].has_infinity = mode == 1;
  return kOk;
}

int aclrtCreateContext(Context** context, int32_t device) {
  const std::lock_guard lock(machine.mutex);
  if (const Code code = CheckDevice(device)) return code;
  ThisThread().context = *context = new Context{device};
  machine.contexts.insert(*context);
  return kOk;
}

int aclrtSetCurrentContext(Context* context) {
  const std::lock_guard lock(machine.mutex);
  if (!machine.contexts.contains(context)) Misuse("a context that does not exist is used");
  ThisThread().context = context;
  return kOk;
}

int aclrtDestroyContext(Context* context) {
  const std::lock_guard lock(machine.mutex);
  if (machine.contexts.erase(context) == 0) Misuse("a context is destroyed twice");
  for (const Stream* stream : machine.streams) {
    if (stream->context == context) Misuse("a context is destroyed before its streams");
  }
  delete context;
  return kOk;
}

int aclrtCreateStream(Stream** stream) {
  const std::lock_guard lock(machine.mutex);
  if (const Code code = machine.CheckThread()) return code;
  *stream = new Stream(machine.CurrentContext());
  machine.streams.insert(*stream);
  return kOk;
}

int aclrtSynchronizeStreamWithTimeout(Stream* stream, int32_t milliseconds) {
  std::unique_lock lock(machine.mutex);
  const Code refusal = machine.CheckStream(stream);
  if (refusal != kOk && refusal != kHeartbeatLost) return refusal;
  if (milliseconds <= 0) Misuse("a wait has no limit");
  // The reference is slow and the host may be busy, so only a hang runs out of time.
  while (!machine.changed.wait_for(lock, std::chrono::milliseconds(milliseconds),
                                   [&] { return stream->tasks.empty(); })) {
    if (machine.FaultOf(stream->device) == Fault::kHang) return Fail(kWaitTimedOut, "still busy");
  }
  return stream->error != kOk ? Fail(stream->error, "a task failed") : refusal;
}

int aclrtDestroyStreamForce(Stream* stream) {
  std::unique_lock lock(machine.mutex);
  const Code refusal = machine.CheckStream(stream);
  if (refusal != kOk && refusal != kHeartbeatLost) return refusal;
  if (!stream->tasks.empty()) Misuse("a busy stream is destroyed, so its end can never be known");
  stream->closing = true;
  machine.streams.erase(stream);
  machine.changed.notify_all();
  lock.unlock();
  stream->worker.join();
  delete stream;
  return refusal;
}

int aclrtGetMemInfo(int attribute, size_t* free, size_t* total) {
  const std::lock_guard lock(machine.mutex);
  if (const Code code = machine.CheckThread()) return code;
  const Npu& npu = machine.npus[machine.CurrentContext()->device];
  *total = attribute == 1 ? npu.capacity : 0;
  *free = attribute == 1 ? npu.capacity - npu.used : 0;
  return kOk;
}

int aclrtMalloc(void** address, size_t size, int /*policy*/) {
  return Allocate(address, size, /*pinned=*/false);
}
int aclrtMallocHost(void** address, size_t size) {
  return Allocate(address, size, /*pinned=*/true);
}
int aclrtFree(void* address) { return Free(address, /*pinned=*/false); }
int aclrtFreeHost(void* address) { return Free(address, /*pinned=*/true); }

int aclrtMemcpyAsync(void* to, size_t room, const void* from, size_t size, int kind,
                     Stream* stream) {
  const std::lock_guard lock(machine.mutex);
  if (const Code code = machine.CheckStream(stream)) return code;
  if (size == 0 || size > room || (kind != 1 && kind != 2))
    return Refuse(kBadParameter, "bad copy");
  if ((reinterpret_cast<uintptr_t>(to) | reinterpret_cast<uintptr_t>(from)) % 64 != 0) {
    return Refuse(kUnaligned, "a copy does not start on 64 bytes");
  }
  const bool upload = kind == 1;
  machine.ledger.uploads += upload ? 1 : 0;
  const Region source = machine.Resolve(from, size, upload ? kHost : stream->device, "a source");
  const Region target = machine.Resolve(to, room, upload ? stream->device : kHost, "a target");
  stream->tasks.push_back({.run = [=](Fault) { std::memcpy(target.bytes, source.bytes, size); }});
  machine.changed.notify_all();
  return kOk;
}

}  // extern "C"

}  // namespace quantd::stand_in
