#include "tests/device/ascend/stand_in/aclnn.h"

#include <cstring>
#include <map>
#include <memory>
#include <utility>

#include "base/math.h"
#include "tensor/buffer.h"

namespace quantd::stand_in {
namespace {

constexpr uint64_t kWorkspaceBytes = 40 * kKiB;

// Kernels move whole blocks of 32 bytes, and may touch one more.
int64_t Reach(const Descriptor& tensor) { return RoundUp(tensor.stored().num_bytes(), 32) + 32; }

// Like CANN's, the cache belongs to the thread and knows nothing of what its key leaves out.
Compute ThroughCache(const Request& request, const Compute& compute) {
  thread_local std::map<std::string, Compute> cache;
  std::string key = request.name + " " + request.key;
  for (const std::vector<In>& tensors : {request.inputs, request.outputs}) {
    for (const In tensor : tensors) key += tensor != nullptr ? ToString(tensor->stored()) : "none";
  }
  return cache.try_emplace(key, compute).first->second;
}

struct Kernel {
  void operator()(Fault fault) const {
    Operands operands = {.saturates = saturates, .fault = fault};
    for (size_t i = 0; i < inputs.size(); ++i) {
      operands.inputs.emplace_back();
      if (!executor.inputs[i]) continue;
      const TensorSpec spec = executor.inputs[i]->stored();
      const std::string bytes(inputs[i].bytes, inputs[i].bytes + spec.num_bytes());
      operands.inputs.back() = Tensor{spec, absl::Cord(bytes)};
    }
    if (workspace.bytes != nullptr) std::memset(workspace.bytes, 0xEE, executor.workspace_bytes);
    const std::vector<Tensor> results = executor.compute(operands);
    for (size_t i = 0; i < outputs.size(); ++i) {
      const int64_t size = executor.outputs[i].stored().num_bytes();
      if (std::cmp_not_equal(results[i].bytes.size(), size)) {
        Misuse(executor.name + " has an output of the wrong size");
      }
      std::memset(outputs[i].bytes, 0xEE, Reach(executor.outputs[i]));
      CopyTo(results[i].bytes, outputs[i].bytes);
      if (fault != Fault::kWrong || i > 0) continue;
      for (int64_t at = 0; at < size; at += 97) outputs[i].bytes[at] ^= 0x44;
    }
  }

  Executor executor;
  bool saturates;
  std::vector<Region> inputs;
  std::vector<Region> outputs;
  Region workspace;
};

// What an output's kernel may touch belongs to no other tensor of the call.
void CheckApart(const Executor& executor) {
  std::vector<const Descriptor*> others;
  for (const auto& input : executor.inputs) {
    if (input) others.push_back(&*input);
  }
  for (const Descriptor& output : executor.outputs) {
    const auto* start = static_cast<const uint8_t*>(output.address);
    for (const Descriptor* other : others) {
      const auto* other_start = static_cast<const uint8_t*>(other->address);
      if (start < other_start + Reach(*other) && other_start < start + Reach(output)) {
        Misuse("two tensors of " + executor.name + " overlap, with their padding");
      }
    }
    others.push_back(&output);
  }
}

}  // namespace

std::optional<DType> DTypeOf(int64_t type) {
  using enum DType;
  static const std::map<int64_t, DType> dtypes = {
      {0, kFloat32},    {1, kFloat16},     {11, kFloat64},    {27, kBFloat16},   {2, kInt8},
      {3, kInt32},      {4, kUint8},       {6, kInt16},       {7, kUint16},      {8, kUint32},
      {9, kInt64},      {10, kUint64},     {29, kInt4},       {12, kBool},       {16, kComplex64},
      {34, kHiFloat8},  {35, kFloat8E5M2}, {36, kFloat8E4M3}, {37, kFloat8E8M0}, {40, kFloat4E2M1},
      {41, kFloat4E1M2}};
  return dtypes.contains(type) ? std::optional(dtypes.at(type)) : std::nullopt;
}

int RefuseArguments(const char* function, const char* rule) {
  const std::lock_guard lock(TheMachine().mutex);
  return Refuse(kInvalidArgument, std::string(function) + " requires " + rule);
}

int Plan(const Request& request, Compute compute, uint64_t* workspace_bytes, Executor** executor) {
  Machine& machine = TheMachine();
  const std::lock_guard lock(machine.mutex);
  if (const Code code = machine.CheckThread()) return code;
  if (machine.FaultOf(machine.CurrentContext()->device) == Fault::kNoKernels) {
    return Fail(kNoKernel, "no binary for " + request.name);
  }
  if (machine.caches_launches) compute = ThroughCache(request, compute);
  Executor planned = {.name = request.name,
                      .compute = std::move(compute),
                      .workspace_bytes = request.needs_workspace ? kWorkspaceBytes : 0,
                      .thread = std::this_thread::get_id()};
  const auto copy = [&](In tensor) {
    if (!machine.tensors.contains(tensor)) Misuse("a tensor that does not exist is used");
    return *tensor;
  };
  for (const In input : request.inputs) {
    planned.inputs.push_back(input != nullptr ? std::optional(copy(input)) : std::nullopt);
  }
  for (const In output : request.outputs) planned.outputs.push_back(copy(output));
  CheckApart(planned);
  *workspace_bytes = planned.workspace_bytes;
  *executor = new Executor(std::move(planned));
  machine.executors.insert(*executor);
  return kOk;
}

int Launch(const std::string& name, void* workspace, uint64_t size, Executor* executor,
           Stream* stream) {
  Machine& machine = TheMachine();
  const std::lock_guard lock(machine.mutex);
  if (machine.executors.erase(executor) == 0) Misuse("an executor is used twice");
  const std::unique_ptr<Executor> owned(executor);
  if (executor->name != name) Misuse(name + " is given the executor of " + executor->name);
  if (executor->thread != std::this_thread::get_id()) Misuse("the phases are on two threads");
  if (const Code code = machine.CheckStream(stream)) return code;
  if (machine.FaultOf(stream->device) == Fault::kNoLaunch) return Fail(kInternalError, "no launch");
  if (size != executor->workspace_bytes || (size == 0) != (workspace == nullptr)) {
    return Refuse(kNullArgument, name + " is not given the workspace that it asked for");
  }

  const auto resolve = [&](const Descriptor& tensor) {
    return machine.Resolve(tensor.address, Reach(tensor), stream->device, "a tensor of " + name);
  };
  Kernel kernel = {*executor, stream->saturates};
  for (const auto& input : executor->inputs) {
    kernel.inputs.push_back(input ? resolve(*input) : Region());
  }
  for (const Descriptor& output : executor->outputs) kernel.outputs.push_back(resolve(output));
  if (size > 0) kernel.workspace = machine.Resolve(workspace, size, stream->device, "a workspace");
  ++machine.ledger.launches[name];
  stream->tasks.push_back({.is_kernel = true, .run = std::move(kernel)});
  machine.changed.notify_all();
  return kOk;
}

}  // namespace quantd::stand_in
