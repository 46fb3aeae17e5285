// libnnopbase.so.
#include "tests/device/ascend/stand_in/aclnn.h"

namespace quantd::stand_in {
namespace {

constexpr int kNd = 2;
constexpr int kFractalNz = 29;

// Empty if the descriptor is one that the stand-in's kernels can take.
std::string Flaw(const Descriptor& tensor, const int64_t* strides) {
  if (reinterpret_cast<uintptr_t>(tensor.address) % 32 != 0) return "does not start on 32 bytes";
  if (tensor.rank() > kMaxRank) return "has too many dimensions";
  if (BitsOf(tensor.dtype) == 4 && tensor.shape.back() % 2 != 0) return "has rows of half bytes";
  for (int i = 0; i < tensor.rank(); ++i) {
    if (strides[i] != NumElements(absl::MakeSpan(tensor.shape).subspan(i + 1))) {
      return "has strides that do not count its elements";
    }
  }
  if (!tensor.nz) return tensor.storage == tensor.shape ? "" : "is stored in another shape";
  // Sixteen float32 values to a row of a tile, or the eight words of 64 int4 codes.
  const int64_t width = tensor.dtype == DType::kInt32 ? 8 : 16;
  const Shape& shape = tensor.shape;
  const bool tiled = tensor.rank() == 3 && shape[1] % 16 == 0 && shape[2] % width == 0 &&
                     tensor.storage == Shape{shape[0], shape[2] / width, shape[1] / 16, 16, width};
  return tiled ? "" : "is not stored in whole tiles";
}

}  // namespace

extern "C" {

Descriptor* aclCreateTensor(const int64_t* shape, uint64_t rank, int type, const int64_t* strides,
                            int64_t offset, int format, const int64_t* storage,
                            uint64_t storage_rank, void* address) {
  const std::lock_guard lock(TheMachine().mutex);
  if (!DTypeOf(type) || offset != 0 || !OneOf(format, {kNd, kFractalNz})) {
    Refuse(kInvalidArgument, "a tensor has an unknown type or format, or an offset");
    return nullptr;
  }
  const Descriptor tensor = {*DTypeOf(type), Shape(shape, shape + rank), format == kFractalNz,
                             Shape(storage, storage + storage_rank), address};
  if (const std::string flaw = Flaw(tensor, strides); !flaw.empty()) {
    Refuse(kInvalidArgument, "a tensor " + flaw);
    return nullptr;
  }
  auto* created = new Descriptor(tensor);
  TheMachine().tensors.insert(created);
  return created;
}

int aclDestroyTensor(In tensor) {
  const std::lock_guard lock(TheMachine().mutex);
  if (tensor != nullptr && TheMachine().tensors.erase(tensor) == 0) {
    Misuse("a tensor is destroyed twice");
  }
  delete tensor;
  return kOk;
}

int aclSetAclOpExecutorRepeatable(Executor* executor) {
  const std::lock_guard lock(TheMachine().mutex);
  if (!TheMachine().executors.contains(executor)) Misuse("an executor is used twice");
  executor->repeatable = true;
  return kOk;
}

int aclDestroyAclOpExecutor(Executor* executor) {
  const std::lock_guard lock(TheMachine().mutex);
  if (TheMachine().executors.erase(executor) == 0) Misuse("an executor is used twice");
  if (!executor->repeatable) Misuse("an executor is destroyed that is not repeatable");
  ++TheMachine().ledger.discarded_executors;
  delete executor;
  return kOk;
}

}  // extern "C"

}  // namespace quantd::stand_in
