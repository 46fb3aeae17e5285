// What every operator of the stand-in shares: descriptors, executors and the launch cache.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "base/math.h"
#include "tensor/tensor.h"
#include "tests/device/ascend/stand_in/machine.h"

namespace quantd::stand_in {

// An aclTensor. It is always contiguous.
struct Descriptor {
  int rank() const { return static_cast<int>(shape.size()); }
  TensorSpec stored() const { return {dtype, storage}; }

  DType dtype;
  Shape shape;
  bool nz;
  Shape storage;
  void* address;
};
using In = const Descriptor*;

// For an aclDataType.
std::optional<DType> DTypeOf(int64_t type);

// What a kernel finds when it runs: its inputs in their storage shapes.
struct Operands {
  const Tensor& operator[](size_t i) const { return inputs[i].value(); }

  std::vector<std::optional<Tensor>> inputs;
  bool saturates;
  Fault fault;
};
using Compute = std::function<std::vector<Tensor>(const Operands&)>;

struct Request {
  std::string name;
  std::vector<In> inputs;  // Null for one that is left out.
  std::vector<In> outputs;
  // The other arguments, as far as CANN puts them in the launch cache's key.
  std::string key;
  bool needs_workspace = true;
};

struct Executor {
  std::string name;
  std::vector<std::optional<Descriptor>> inputs;
  std::vector<Descriptor> outputs;
  Compute compute;
  uint64_t workspace_bytes;
  std::thread::id thread;
  bool repeatable = false;
};

// An operator's two phases. The first comes after its own checks.
int Plan(const Request& request, Compute compute, uint64_t* workspace_bytes, Executor** executor);
int Launch(const std::string& name, void* workspace, uint64_t size, Executor* executor,
           Stream* stream);

int RefuseArguments(const char* function, const char* rule);

inline Family family() { return TheMachine().family; }
inline int release() { return TheMachine().release; }

template <class T>
bool OneOf(const T& value, std::initializer_list<T> choices) {
  return std::ranges::find(choices, value) != choices.end();
}

inline bool IsFloat8(DType dtype) {
  return OneOf(dtype, {DType::kHiFloat8, DType::kFloat8E4M3, DType::kFloat8E5M2});
}
inline bool IsFloat4(DType dtype) { return OneOf(dtype, {DType::kFloat4E2M1, DType::kFloat4E1M2}); }

// A float input that the chip has.
inline bool IsFloat(DType dtype) {
  return IsFloatInput(dtype) && (dtype != DType::kBFloat16 || family() >= Family::kA2);
}

// Whether `codes` has x's shape, as such or with eight int4 codes to an int32.
inline bool HoldsCodesOf(In codes, In x) {
  Shape shape = codes->shape;
  if (codes->dtype == DType::kInt32) shape.back() *= 8;
  return shape == x->shape;
}
inline DType CodeDType(In codes) {
  return codes->dtype == DType::kInt32 ? DType::kInt4 : codes->dtype;
}

inline TensorSpec MxScalesOf(Shape shape, int64_t axis = -1, int64_t block = 32) {
  shape.end()[axis] = CeilDiv(shape.end()[axis], 2 * block);
  shape.push_back(2);
  return {DType::kFloat8E8M0, shape};
}

}  // namespace quantd::stand_in

#define STAND_IN_REQUIRE(...) \
  if (!(__VA_ARGS__)) return RefuseArguments(__func__, #__VA_ARGS__)

#define STAND_IN_SECOND_PHASE(name)                                              \
  int name(void* workspace, uint64_t size, Executor* executor, Stream* stream) { \
    return Launch(#name, workspace, size, executor, stream);                     \
  }
